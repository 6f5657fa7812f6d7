"""SEER's part of the explorer: the tau slider."""

import flask
import pyarrow.compute as pc

from seerdb.reports.explorer.data import chosen_run, current_data
from seerdb.reports.explorer.gallery import behind, number, rows_in
from seerdb.reports.render.table import shown
from seerdb.reports.seer.tables import SWEEP

pages = flask.Blueprint("seer", __name__, template_folder="templates", static_folder="static", static_url_path="/seer")


@pages.get("/tau")
def tau() -> flask.Response:
    """The sweep's row at any tau, and the addresses of its cells."""
    data, run, value = current_data(), chosen_run()["run"], min(1.0, max(0.0, number(flask.request.args, "tau")))
    sweep = data.table(run, "sweep")
    record = sweep.records()[round(100 * value)]
    if record["tau"] != value:
        rows = rows_in(data, run, SWEEP, {"tau": value})
        shares = {flag: pc.mean(rows[flag]).as_py() for flag in SWEEP.flags if flag != "answered"}
        record |= {"tau": value} | {flag: share and 100 * share for flag, share in shares.items()}
    cells = {flag: behind(data.report(run), "sweep", record, flag) for flag in SWEEP.flags}
    links = {flag: flask.url_for("pages.samples", run=run, **filters) for flag, filters in cells.items() if filters}
    return flask.jsonify({column: shown(sweep, column, each) for column, each in record.items()} | {"links": links})
