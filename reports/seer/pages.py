"""SEER's part of the explorer: the tau slider."""

import flask

from seerdb.reports.explorer.data import chosen_run, current_data
from seerdb.reports.explorer.gallery import number
from seerdb.reports.render.cells import shown

pages = flask.Blueprint("seer", __name__, template_folder="templates", static_folder="static", static_url_path="/seer")


@pages.get("/tau")
def tau() -> flask.Response:
    step = min(100, max(0, round(100 * number(flask.request.args, "tau"))))
    sweep = current_data().table(chosen_run()["run"], "sweep")
    return flask.jsonify({column: shown(sweep, column, value) for column, value in sweep.records()[step].items()})
