"""The explorer's routes. It only reads, answers only to a local Host, and serves only images that the database names."""

import io
import logging
import socket
from contextlib import suppress
from typing import Any

import flask
import pyarrow.compute as pc
from flask import Response, render_template, request, url_for
from werkzeug.serving import BaseWSGIServer, make_server

from seerdb.core.errors import InputError, RequestError, SeerdbError, unknown
from seerdb.core.requests import View
from seerdb.evidence import recipes
from seerdb.evidence.draw import draw
from seerdb.evidence.images import with_white_level
from seerdb.reports import catalog
from seerdb.reports.context import NotApplicable
from seerdb.reports.explorer import gallery
from seerdb.reports.explorer.data import Data
from seerdb.reports.plots import PLOTS, plot_png
from seerdb.reports.recap.tables import RISKS
from seerdb.reports.render.cells import is_numeric, shown
from seerdb.reports.sample import trace_sample
from seerdb.store.database import Database, id_of

PAGE = 24
_THUMBNAIL = (320, 320)
_ACROSS_RUNS = ("compare", "leaderboard", "qa_by", "recap_scale", "recap_transfer")
_PLACEHOLDER = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 320 240"><rect width="320" height="240" fill="#e8e8e8"/>'
    '<text x="160" y="125" text-anchor="middle" font-family="sans-serif" fill="#666">image not available</text></svg>'
)

pages = flask.Blueprint("pages", __name__)


def create_app(database: Database) -> flask.Flask:
    app = flask.Flask(__name__)
    app.config["TRUSTED_HOSTS"] = [
        "127.0.0.1",
        "localhost",
    ]  # or another site's page could read this one, by DNS rebinding
    app.extensions["data"] = Data(database)
    app.jinja_env.globals.update(shown=shown, is_numeric=is_numeric, behind=gallery.behind)
    app.register_blueprint(pages)
    return app


def create_server(database: Database, port: int) -> BaseWSGIServer:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({error.strerror}). Choose another with --port, or 0 for any."
        ) from None
    with listener:
        return make_server(
            "127.0.0.1", listener.getsockname()[1], create_app(database), threaded=True, fd=listener.fileno()
        )


def _data() -> Data:
    return flask.current_app.extensions["data"]


def _run() -> dict[str, Any]:
    return _data().run(request.args.get("run", ""))


def _filters() -> dict[str, str]:
    return {name: request.args[name] for name in gallery.FILTERS if request.args.get(name)}


@pages.after_app_request
def _nothing_from_elsewhere(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response


@pages.app_errorhandler(SeerdbError)
def _explained(error: SeerdbError) -> tuple[str, int]:
    return render_template("error.html", message=str(error)), 404 if isinstance(error, InputError) else 503


@pages.get("/")
def runs() -> str:
    return render_template(
        "runs.html", runs=_data().runs(), progress=_data().progress(), path=_data().database.path.name
    )


@pages.get("/progress")
def progress() -> Response:
    return flask.jsonify(_data().progress())


@pages.get("/run")
def run() -> str:
    data, chosen = _data(), _run()
    name = request.args.get("table") or catalog.MAIN_TABLES[chosen["method"]]
    table, absent = None, None
    try:
        table = data.table(chosen["run"], name)
    except NotApplicable as error:
        absent = str(error)
    specs = [
        spec
        for spec in catalog.TABLES.values()
        if spec.method in (None, chosen["method"]) and spec.name not in _ACROSS_RUNS
    ]
    plots = [plot for plot, (source, _) in PLOTS.items() if source == name and table and table.rows]
    state = data.progress()[chosen["run"]]
    return render_template(
        "run.html", run=chosen, state=state, specs=specs, name=name, table=table, absent=absent, plots=plots
    )


@pages.get("/tau")
def tau() -> Response:
    step = min(100, max(0, round(100 * gallery.number(request.args, "tau"))))
    sweep = _data().table(_run()["run"], "sweep")
    return flask.jsonify({column: shown(sweep, column, value) for column, value in sweep.records()[step].items()})


@pages.get("/plot")
def plot() -> Response:
    data, name, run_name = _data(), request.args.get("plot", ""), _run()["run"]
    if name not in PLOTS:
        raise unknown("plot", name, PLOTS)
    return Response(
        data.kept(("plot", run_name, name), lambda: plot_png(name, data.table(run_name, PLOTS[name][0]))),
        mimetype="image/png",
    )


@pages.get("/samples")
def samples() -> str:
    data, chosen, filters = _data(), _run(), _filters()
    found = gallery.matching(data, chosen["run"], filters)
    last = max(1, -(-found.num_rows // PAGE))
    page = min(max(request.args.get("page", 1, int), 1), last)
    choices: dict[str, Any] = {
        "relation": sorted(data.samples(chosen["run"])["relation"].drop_null().unique().to_pylist()),
        "outcome": list(gallery.OUTCOMES),
        "differs": [name for name in data.runs() if name != chosen["run"]],
    }
    if chosen["method"] == "seer":
        policies = [
            "seer",
            "full",
            "marker",
            "margin",
            "geometry_full",
            *["seer_reciprocal"] * chosen["reciprocal"],
            *chosen["controls"],
        ]
        choices |= {"source": ["geometry", "full", "marker"], "policy": policies}
    if chosen["method"] == "recap":
        choices["risk"] = RISKS
    rows = found.slice((page - 1) * PAGE, PAGE).to_pylist()
    return render_template(
        "samples.html",
        run=chosen,
        filters=filters,
        choices=choices,
        rows=rows,
        total=found.num_rows,
        page=page,
        last=last,
    )


@pages.get("/sample")
def sample() -> str:
    data, chosen, filters, sample_id = _data(), _run(), _filters(), request.args.get("id", "")
    trace = trace_sample(data.database, chosen["run"], sample_id, data.rows_of)
    ids = gallery.matching(data, chosen["run"], filters)["sample_id"]
    place = pc.index(ids, sample_id).as_py()
    neighbours = {
        side: url_for(".sample", run=chosen["run"], id=ids[place + step].as_py(), **filters)  # type: ignore[arg-type]
        for side, step in (("previous", -1), ("next", 1))
        if place >= 0 and 0 <= place + step < len(ids)
    }
    views = {view.recipe: role for role, view in reversed(trace.views().items()) if not role.startswith("scan_")}
    views |= {view.recipe: role for role, view in trace.views().items() if role in ("full", "marker", "orig")}
    roles = sorted(views.values(), key=lambda role: (role not in ("full", "orig"), role != "marker", role))
    return render_template(
        "sample.html",
        run=chosen,
        filters=filters,
        trace=trace,
        roles=roles,
        neighbours=neighbours,
        place=place,
        total=len(ids),
    )


@pages.get("/image")
def image() -> Response:
    """A sample's image or one of its recorded views. The URL names a sample, never a file."""
    data, run_name, position = _data(), _run()["run"], request.args.get("position", -1, int)
    picture, buffer = data.picture(run_name, position), io.BytesIO()
    if picture:
        view = None
        if role := request.args.get("role"):
            query = "SELECT recipe, width, height FROM _steps WHERE run_id = ? AND position = ? AND role = ? AND recipe IS NOT NULL"
            if not (steps := data.database.rows(query, [id_of(run_name), position, role])):
                raise InputError(f"This sample has no view '{role}'.")
            view = View(picture, **steps[0])
        with suppress(RequestError):
            drawn = draw(view or recipes.full(with_white_level(picture)))
            if role:
                drawn.save(buffer, "PNG", compress_level=1)
                return Response(buffer.getvalue(), mimetype="image/png")
            drawn.thumbnail(_THUMBNAIL if request.args.get("small") else (1280, 1280))
            drawn.save(buffer, "JPEG", quality=88)
            return Response(buffer.getvalue(), mimetype="image/jpeg")
    return Response(_PLACEHOLDER, mimetype="image/svg+xml")
