"""What an open page needs to stay true: whether anything has changed since it was made, and which runs are live."""

from typing import Any

import flask

from seerdb.core.hashing import digest
from seerdb.reports.explorer.data import current_data
from seerdb.store.claims import live_names

pages = flask.Blueprint("following", __name__)


@pages.before_app_request
def _note_the_moment() -> None:
    """Before a page reads anything, so that it is never older than its version. It does not open the file."""
    if flask.request.endpoint not in ("static", "pages.image"):
        database = current_data().database
        flask.g.live = live_names(database)
        flask.g.version = digest([database.stamp(), sorted(flask.g.live)])


@pages.app_template_global()
@pages.get("/version")
def version() -> str:
    return flask.g.get("version", "")


@pages.get("/progress")
def progress() -> flask.Response:
    return flask.jsonify(states())


def states() -> dict[str, dict[str, Any]]:
    """By run: its progress, and whether some process is working on it."""
    return {run: state | {"live": run in flask.g.live} for run, state in current_data().progress().items()}
