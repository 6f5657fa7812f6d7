"""The page that compares the ticked runs with the first of them."""

from collections.abc import Sequence

from flask import render_template

from seerdb.core.errors import InputError
from seerdb.reports import tracking
from seerdb.reports.context import NotApplicable
from seerdb.reports.explorer.data import Data, current_data
from seerdb.reports.explorer.run_list import scores, states, ticked_runs
from seerdb.reports.explorer.run_page import settings_of
from seerdb.reports.render.table import Table
from seerdb.reports.tables import catalog


def compare() -> str:
    data, ticked = current_data(), ticked_runs()
    listed = [data.listed(run) for run in ticked]
    if len(ticked) < 2:
        raise InputError("A comparison needs two runs or more. Tick them in the list of runs.")
    return render_template(
        "compare.html",
        ticked=ticked,
        rows=listed,
        scores=scores(data, ticked),
        progress=states(),
        meanings={setting.name: setting.meaning for run in listed for setting in settings_of(run)},
        paired=data.cached(("compare", *ticked), lambda: _paired(data, ticked), ticked),
        differences=data.cached(("differences", *ticked), lambda: tracking.differences(data.database, ticked)),
    )


def _paired(data: Data, runs: Sequence[str]) -> Table | str:
    """Or why they cannot be paired."""
    with catalog.reporting(data.database_of(runs), runs) as context:
        try:
            [table] = catalog.named_tables(context, "compare")
        except NotApplicable as error:
            return str(error)
    table.drop_columns("baseline", "unanswered")  # which is n less those answered
    table.columns[table.columns.index("run")] = "compared_run"  # a page's table leaves `run` out
    return table
