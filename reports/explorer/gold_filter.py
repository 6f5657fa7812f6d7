"""The gallery's filter `gold`: the samples whose gold answer is disputed or excluded. Without it, excluded ones are left out."""

from collections.abc import Mapping

import flask
import pyarrow as pa
import pyarrow.compute as pc

from seerdb.reports.explorer.data import Data, chosen_run, current_data
from seerdb.reports.explorer.label_filter import labels_on
from seerdb.store.sample_labels import EXCLUDED

VALUES = ("disputed", EXCLUDED, "any")


def excluded_ids(data: Data, run: str) -> set[str]:
    return {label.sample_id for label in labels_on(data, run) if label.key == EXCLUDED}


def page_data(always: bool = False) -> Data:
    """From here on the request sees excluded samples, if its page shows one."""
    data, given = current_data(), flask.request.args
    excluded = excluded_ids(data, chosen_run()["run"])
    if excluded and (always or given.get("gold") or given.get("id") in excluded):
        flask.g.data = data.with_excluded
    return current_data()


def disputed(data: Data, run: str) -> pa.Table:
    return data.query("FROM disputed_samples WHERE dataset = $dataset", dataset=data.listed(run)["dataset"])


def having(data: Data, run: str, rows: pa.Table, filters: Mapping[str, str]) -> pa.Table:
    """The sample whose page is open stays, so that stepping goes on after it was excluded or included."""
    wanted = filters.get("gold")
    if wanted == "any" or not (wanted or data is data.with_excluded):
        return rows
    ids = pa.array(excluded_ids(data, run), pa.string()) if wanted != "disputed" else disputed(data, run)["sample_id"]
    is_listed, is_open = pc.is_in(rows["sample_id"], ids), pc.equal(rows["sample_id"], flask.request.args.get("id", ""))
    return rows.filter(pc.or_(is_listed if wanted else pc.invert(is_listed), is_open))
