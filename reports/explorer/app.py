"""The explorer's routes. It only reads, answers only to a local Host, and serves only images that the database names."""

import logging
import socket

import flask
from flask import Response, render_template, request
from werkzeug.serving import BaseWSGIServer, make_server

from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.hashing import digest
from seerdb.reports.context import NotApplicable
from seerdb.reports.explorer import cells, following, gallery, main_table, sample_page
from seerdb.reports.explorer.data import Data, chosen_run, current_data, let_go
from seerdb.reports.own_tables import BrokenTable
from seerdb.reports.plots import PLOTS
from seerdb.reports.registry import built_in_reports, report_of
from seerdb.reports.render.cells import is_numeric, shown
from seerdb.store.database import Database

PAGE = 24

pages = flask.Blueprint("pages", __name__)
pages.get("/sample")(sample_page.sample)
pages.get("/image")(sample_page.image)
pages.get("/figure")(sample_page.figure)
pages.add_app_template_global(sample_page.card_overlays)
pages.add_app_template_global(sample_page.figure_tray)
pages.add_app_template_global(sample_page.image_version)
pages.add_app_template_global(sample_page.with_beside)


def create_app(database: Database) -> flask.Flask:
    app = flask.Flask(__name__)
    app.config["TRUSTED_HOSTS"] = [
        "127.0.0.1",
        "localhost",
    ]  # or another site's page could read this one, by DNS rebinding
    app.extensions["data"] = Data(database)
    app.jinja_env.globals.update(shown=shown, is_numeric=is_numeric, behind=cells.behind, digest=digest)
    app.teardown_request(let_go)
    app.register_blueprint(pages)
    app.register_blueprint(main_table.pages)
    app.register_blueprint(following.pages)
    stored = database.rows("SELECT name FROM plugins WHERE kind = 'method' ORDER BY name")
    own = (report_of(reference).pages() for reference in (*built_in_reports(), *(row["name"] for row in stored)))
    for blueprint in {blueprint.name: blueprint for blueprint in own if blueprint}.values():
        app.register_blueprint(blueprint)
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
    data = current_data()
    marked = {name: data.run(name) for name in data.runs()}
    return render_template("runs.html", runs=marked, progress=following.states(), path=data.database.path.name)


@pages.get("/run")
def run() -> str:
    data, chosen = current_data(), chosen_run()
    report = data.report(chosen["run"])
    name = request.args.get("table") or report.main_table
    table, absent = None, None
    try:
        table = data.table(chosen["run"], name)
    except (NotApplicable, BrokenTable) as error:
        absent = str(error)
    return render_template(
        "run.html",
        run=data.run(chosen["run"]),
        report=report,
        state=following.states()[chosen["run"]],
        specs=data.tables(chosen["run"]).values(),
        name=name,
        table=table,
        absent=absent,
        plots=[
            plot
            for plot, (source, _) in (PLOTS | dict(report.plots())).items()
            if source == name and table and table.rows
        ],
    )


@pages.get("/plot")
def plot() -> Response:
    return Response(current_data().plot(chosen_run()["run"], request.args.get("plot", "")), mimetype="image/png")


@pages.get("/samples")
def samples() -> str:
    data, chosen, filters = current_data(), chosen_run(), gallery.chosen_filters()
    found = gallery.matching(data, chosen["run"], filters)
    last = max(1, -(-found.num_rows // PAGE))
    page = min(max(request.args.get("page", 1, int), 1), last)
    rows = found.slice((page - 1) * PAGE, PAGE).to_pylist()
    return render_template(
        "samples.html",
        run=data.run(chosen["run"]),
        filters=filters,
        choices=gallery.choices(data, chosen["run"], filters),
        cell=cells.cell_of(data, chosen["run"], filters),
        remarks=gallery.remarks(data, chosen["run"], filters),
        rows=rows,
        total=found.num_rows,
        page=page,
        last=last,
    )
