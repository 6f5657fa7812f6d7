"""Choosing samples by the filters in a URL, and the filters behind each cell of a table."""

import math
from collections.abc import Mapping
from typing import Any

import flask
import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import InputError, unknown
from seerdb.reports.base import Report
from seerdb.reports.explorer.data import Data, chosen_run, current_data
from seerdb.reports.explorer.links import EQUAL, cell_filters, row_filters
from seerdb.reports.sample import RowsOf
from seerdb.store.memory import query_tables

OUTCOMES = {
    "right": "counted AND correct",
    "wrong": "NOT (counted AND correct)",
    "fixed": "counted AND correct AND NOT baseline_correct",
    "broken": "counted AND baseline_correct AND NOT correct",
    "invalid": "NOT valid",
    "valid": "valid",
    "answered": "counted",
    "failed": "'failed' IN (sample_status, status)",
    "pending": "NOT counted AND ('failed' IN (sample_status, status)) IS NOT TRUE",
    "unparsed": "status = 'unparsed'",
    "undecided": "status = 'undecided'",
    "unanswered": "prediction IS NULL OR NOT counted",
}
# As in the tables, a sample counts only once all the answers that are compared are in.
_ROWS = """(
    SELECT *, coalesce(sample_status, 'done') = 'done' AND coalesce(status, 'done') NOT IN ('pending', 'failed') AS counted
    FROM samples JOIN decisions USING (sample_id)
)"""
_SHOWN = """
    position, sample_id, subject, object, question, relation, answer, source, prediction, correct, status, valid,
    coalesce(len(images), 0) AS n_images
"""


def filters_in(arguments: Mapping[str, str], report: Report) -> dict[str, str]:
    names = (*EQUAL, *_ranges(report), "outcome", "policy", *report.parameters, "risk", "coverage", "differs")
    return {name: arguments[name] for name in names if arguments.get(name)}


def chosen_filters() -> dict[str, str]:
    return filters_in(flask.request.args, current_data().report(chosen_run()["run"]))


def _ranges(report: Report) -> dict[str, str]:
    return {
        f"{column}_{end}": f"{column} {sign}"
        for column in report.ranges
        for end, sign in (("from", ">="), ("below", "<"))
    }


def outcomes(report: Report) -> list[str]:
    return [*OUTCOMES, *report.outcomes, *report.filters]


def number(filters: Mapping[str, str], name: str) -> float:
    try:
        value = float(filters.get(name, ""))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{name} must be a number.")
    return value


def rows_under(data: Data, filters: Mapping[str, str]) -> RowsOf:
    """A sample's rows of a view, with the method's parameters as the filters set them."""

    def rows_of(view: str, run: str, sample_id: str) -> pa.Table:
        views = data.report(run).views_at(lambda name: number(filters, name) if name in filters else None)
        if view not in views:
            return data.rows_of(view, run, sample_id)
        whole = data.query(views[view][0], run=run, **views[view][1])
        return whole.filter(pc.equal(whole["sample_id"], sample_id))

    return rows_of


def matching(data: Data, run: str, filters: Mapping[str, str]) -> pa.Table:
    """In dataset order; with a risk, the riskiest first."""
    return data.kept(("gallery", run, *sorted(filters.items())), lambda: _matching(data, run, filters))


def _matching(data: Data, run: str, filters: Mapping[str, str]) -> pa.Table:
    report, decisions = data.report(run), data.decisions(run, filters.get("policy"))
    tables = {"samples": data.samples(run), "decisions": decisions}
    if own := report.decisions_query(lambda name: number(filters, name) if name in filters else None):
        kept = data.decisions(run).select(["sample_id", "baseline_correct", "sample_status"])
        tables["decisions"] = data.query(own[0], run=run, **own[1]).join(kept, "sample_id")
    ranges = _ranges(report)
    joins, conditions, parameters, outcome = "", ["true"], list[Any](), filters.get("outcome", "")
    if report.sample_columns and (ranges.keys() & filters.keys() or outcome in report.outcomes):
        tables["further"] = data.query(report.sample_columns, run=run)
        joins += " JOIN further USING (position)"
    for name in filters:
        if name in EQUAL:
            conditions.append(f"{name}::VARCHAR = ?")
            parameters.append(filters[name])
        elif name in ranges:
            conditions.append(f"{ranges[name]} ?")
            parameters.append(number(filters, name))
    if outcome in report.filters:
        query = f"SELECT sample_id FROM run_samples WHERE run = $run AND ({report.filters[outcome]})"
        try:
            tables["wanted"] = data.query(query, run=run)
        except InputError as error:
            raise InputError(f"Method '{data.run(run)['reference']}', filter '{outcome}': {error}") from None
        joins += " SEMI JOIN wanted USING (sample_id)"
    elif outcome:
        if outcome not in outcomes(report):
            raise unknown("outcome", outcome, outcomes(report))
        conditions.append(f"({report.outcomes.get(outcome) or OUTCOMES[outcome]})")
    if other := filters.get("differs"):
        tables["theirs"] = (
            data.decisions(data.run(other)["run"])
            .select(["sample_id", "prediction"])
            .rename_columns(["sample_id", "other"])
        )
        joins += " JOIN theirs USING (sample_id)"
        conditions.append("prediction <> other")
    order, cut = "position", ""
    if risk := filters.get("risk"):
        tables["risks"] = data.query(
            "SELECT sample_id, value AS risk FROM risks WHERE run = $run AND risk = $risk", run=run, risk=risk
        )
        joins, order = joins + " JOIN risks USING (sample_id)", "risk DESC, position DESC"
        if "coverage" in filters:
            cut = "QUALIFY row_number() OVER (ORDER BY risk, position) <= accepted_count(count(*) OVER (), ?)"
            parameters.append(number(filters, "coverage"))
    shown = _SHOWN + ", risk" * bool(risk) + ", other" * bool(other)
    query = f"SELECT {shown} FROM {_ROWS}{joins} WHERE {' AND '.join(conditions)} {cut} ORDER BY {order}"
    return query_tables(query, parameters, tables)


def behind(report: Report, table: str, record: Mapping[str, Any], column: str) -> dict[str, Any] | None:
    """The filters that open the samples behind a cell, or None if no set of samples is."""
    if record[column] is None:
        return None
    if table in ("policies", "ablation"):
        return cell_filters(row_filters(record), column)
    is_its_own = any(table == getattr(each, "name", getattr(each, "__name__", None)) for each in report.tables)
    return report.behind(table, record, column, row_filters(record)) if is_its_own else None
