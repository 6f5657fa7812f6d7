"""The explorer's routes. It writes only labels, answers only to a local Host, and serves only images that the database names."""

import logging
import socket
from typing import Any

import flask
from flask import Response, render_template, request
from werkzeug.serving import BaseWSGIServer, make_server

from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.hashing import digest
from seerdb.reports import pointing
from seerdb.reports.base import built_in_reports, report_of
from seerdb.reports.context import Choices
from seerdb.reports.explorer import (
    cells,
    compare_page,
    gallery_page,
    gap_page,
    labels,
    run_list,
    run_page,
    sample_page,
    sample_scores,
    sample_words,
    search,
)
from seerdb.reports.explorer.data import Data, chosen_run, current_data, let_go
from seerdb.reports.render.printed import grid_of, group_rows, heading_in_words
from seerdb.reports.render.table import is_numeric, shown
from seerdb.reports.tables import catalog
from seerdb.reports.tables.pivot_layout import OWN_FIELDS, Crowded
from seerdb.store.database import Database
from seerdb.store.runs import live_names

pages = flask.Blueprint("pages", __name__)
pages.get("/samples")(gallery_page.samples)
pages.get("/")(run_list.runs)
pages.get("/compare")(compare_page.compare)
pages.get("/run")(run_page.run)
pages.get("/sample")(sample_page.sample)
pages.get("/gap")(gap_page.gap)
pages.get("/image")(sample_page.image)
pages.get("/figure")(sample_page.figure)
pages.add_app_template_global(sample_page.card_overlays)
pages.add_app_template_global(sample_page.figure_tray)
pages.add_app_template_global(sample_page.image_version)
pages.add_app_template_global(sample_page.other_runs)
pages.add_app_template_global(sample_page.with_beside)
pages.add_app_template_global(sample_scores.metric_of)
pages.add_app_template_global(sample_scores.partial_scores)
pages.add_app_template_global(heading_in_words)
pages.add_app_template_global(pointing.points_table)
pages.add_app_template_global(pointing.region_overlay)


def create_app(database: Database) -> flask.Flask:
    app = flask.Flask(__name__)
    # Or another site's page could read this one, by DNS rebinding.
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.extensions["data"] = Data(database)
    app.jinja_env.globals.update(shown=shown, is_numeric=is_numeric, behind=cells.behind, digest=digest)
    app.jinja_env.globals.update(words=sample_words, search=search)
    app.teardown_request(let_go)
    app.register_blueprint(pages)
    app.register_blueprint(labels.pages)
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
    if not isinstance(error, InputError):
        flask.g.version = ""  # so that the page asks again: a file can come free without changing
    return render_template("error.html", message=str(error)), 404 if isinstance(error, InputError) else 503


@pages.get("/plot")
def plot() -> Response:
    return Response(current_data().plot(chosen_run()["run"], request.args.get("plot", "")), mimetype="image/png")


# What an open page needs to stay true: whether anything has changed since it was made, and which runs are live.


@pages.before_app_request
def _note_the_moment() -> None:
    """Before a page reads anything, so that it is never older than its version. It opens the file only to store exclusions."""
    if request.endpoint not in ("static", "pages.image"):
        database = current_data().database
        flask.g.live = live_names(database)
        flask.g.unstored_exclusions = labels.unstored_exclusions(database)
        flask.g.version = digest([database.stamp(), sorted(flask.g.live), flask.g.unstored_exclusions])


@pages.app_template_global()
@pages.get("/version")
def version() -> str:
    return flask.g.get("version", "")


@pages.get("/progress")
def progress() -> flask.Response:
    return flask.jsonify(run_list.states())


# The page of the main table, in which a cell opens its samples.

_ARGUMENTS = ("rows", "columns", "baseline", "metric", "over", "chance", "quoted", "where", "run", "tag")


@pages.get("/main-table")
def main_table() -> tuple[str, int]:
    data = current_data()
    asked = {name: [text.strip() for text in request.args.getlist(name) if text.strip()] for name in _ARGUMENTS}
    try:
        shown = data.cached(("main table", *map(tuple, asked.values())), lambda: _main_table(asked))
    except Crowded as error:
        shown = {
            "problem": error.problem,
            "remedies": {field: ", ".join([*error.rows, field]) for field in error.fields},
        }
    except InputError as error:  # beside the form, so that it can be put right
        shown = {"problem": str(error)}
    status = 400 if "problem" in shown and request.args else 200
    return render_template("main_table.html", asked=asked, fields=OWN_FIELDS, **shown), status


def _main_table(asked: dict[str, list[str]]) -> dict[str, Any]:
    rows, columns = (
        [part for part in ",".join(asked[axis]).split(",") if part.strip()] for axis in ("rows", "columns")
    )
    options: dict[str, Any] = {name: next(iter(asked[name]), None) for name in ("baseline", "metric", "over", "chance")}
    options["quoted"] = asked["quoted"] == ["yes"] if asked["quoted"] else None
    with catalog.reporting(current_data().database, asked["run"], tags=asked["tag"]) as context:
        # Not through a TableRequest, which would load the code that an address names as its metric.
        context.choices = Choices(rows=rows, columns=columns, where=asked["where"], finds_rows=True, **options)
        [table] = catalog.named_tables(context, catalog.PIVOT)
    grid = grid_of(table)
    return {"grid": grid, "groups": list(group_rows(grid.columns)), "origins": table.origins}
