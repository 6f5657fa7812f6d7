"""Choosing samples by the filters in a URL, and the filters behind each cell of a table."""

import math
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from seerdb.core.errors import InputError, unknown
from seerdb.reports.explorer.data import Data
from seerdb.store.memory import query_tables

OUTCOMES = {
    "right": "counted AND correct",
    "wrong": "NOT (counted AND correct)",
    "fixed": "counted AND correct AND NOT full_correct",
    "broken": "counted AND full_correct AND NOT correct",
    "invalid": "NOT valid",
    "valid": "valid",
    "triggered": "triggered",
    "answered": "counted",
    "failed": "'failed' IN (sample_status, status)",
    "pending": "NOT counted AND ('failed' IN (sample_status, status)) IS NOT TRUE",
    "unparsed": "status = 'unparsed'",
    "unanswered": "prediction IS NULL OR NOT counted",
}
# As in the tables, a sample counts only once all the answers that are compared are in.
_ROWS = """(
    SELECT *, coalesce(sample_status, 'done') = 'done' AND coalesce(status, 'done') IN ('done', 'unparsed') AS counted
    FROM samples JOIN decisions USING (sample_id)
)"""
_EQUAL = ("relation", "family", "subset", "source", "answer", "prediction", "n_options", "answer_position")
_RANGES = {
    f"{column}_{end}": f"{column} {sign}"
    for column in ("confidence", "full_margin", "marker_margin")
    for end, sign in (("from", ">="), ("below", "<"))
}
FILTERS = (*_EQUAL, *_RANGES, "outcome", "policy", "tau", "risk", "coverage", "differs")


def number(filters: Mapping[str, str], name: str) -> float:
    try:
        value = float(filters.get(name, ""))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{name} must be a number.")
    return value


def matching(data: Data, run: str, filters: Mapping[str, str]) -> pa.Table:
    """In dataset order; with a risk, the riskiest first."""
    return data.kept(("gallery", run, *sorted(filters.items())), lambda: _matching(data, run, filters))


def _matching(data: Data, run: str, filters: Mapping[str, str]) -> pa.Table:
    tau = number(filters, "tau") if "tau" in filters else None
    tables = {"samples": data.samples(run), "decisions": data.decisions(run, filters.get("policy"), tau)}
    joins, conditions, parameters = "", ["true"], list[Any]()
    for name in filters:
        if name in _EQUAL:
            conditions.append(f"{name}::VARCHAR = ?")
            parameters.append(filters[name])
        elif name in _RANGES:
            conditions.append(f"{_RANGES[name]} ?")
            parameters.append(number(filters, name))
    if outcome := filters.get("outcome"):
        if outcome not in OUTCOMES:
            raise unknown("outcome", outcome, OUTCOMES)
        conditions.append(f"({OUTCOMES[outcome]})")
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
    shown = (
        "position, sample_id, subject, object, question, relation, answer, source, prediction, correct, status, valid"
    )
    shown += ", risk" * bool(risk) + ", other" * bool(other)
    query = f"SELECT {shown} FROM {_ROWS}{joins} WHERE {' AND '.join(conditions)} {cut} ORDER BY {order}"
    return query_tables(query, parameters, tables)


_BY_COLUMN: dict[str, dict[str, str]] = {
    "n": {},
    **{policy: {"policy": policy, "outcome": "right"} for policy in ("full", "marker")},
    **{column: {"outcome": "right"} for column in ("seer", "accuracy", "direct_accuracy")},
    **{outcome: {"outcome": outcome} for outcome in ("fixed", "broken", "failed", "pending", "unparsed", "triggered")},
    "share": {},
    "valid_rate": {"outcome": "valid"},
    "yes_rate": {"prediction": "yes"},
    "geometry_coverage": {"source": "geometry"},
}
_AT_COVERAGE = ("accepted", "selective_accuracy", "selective_error", "hallucination_fpr")
_OVER_A_RISK = ("error_auroc", "hallucination_auroc", "aurc")
# Tables whose rows are resamplings, requests or cards rather than sets of samples.
_NOT_OF_SAMPLES = (
    "audit_",
    "efficiency",
    "integrity",
    "recap_cost",
    "recap_flips",
    "recap_low",
    "recap_paired",
    "recap_prompt",
    "recap_veto",
)


def behind(table: str, record: Mapping[str, Any], column: str) -> dict[str, Any] | None:
    """The filters that open the samples behind a cell, or None if no set of samples is."""
    if table.startswith(_NOT_OF_SAMPLES) or record[column] is None:
        return None
    row = {name: record[name] for name in (*_EQUAL, "policy", "risk") if record.get(name) not in (None, "all")}
    if record.get("direct_answer", "all") != "all":
        row["prediction"] = record["direct_answer"]
    if table == "confusion":
        row["outcome"] = "unanswered" if record["prediction"] is None else "answered"
    if table in ("source", "confidence") or column == "geometry_coverage":
        row["outcome"] = "answered"
    if table == "sweep":
        row["tau"] = record["tau"]
    if table in ("confidence", "margin"):
        measure = f"{record['role']}_margin" if table == "margin" else table
        row |= {
            f"{measure}_{end}": record[f"{table}_{end}"]
            for end in ("from", "below")
            if record[f"{table}_{end}"] is not None
        }
        row |= {"policy": record["role"]} if table == "margin" else {}
    if "risk" in row and column in (*_AT_COVERAGE, *_OVER_A_RISK):
        return row | ({"coverage": record["coverage"]} if column in _AT_COVERAGE else {})
    if table in ("recap_mechanism", "recap_aurc") and isinstance(record[column], float):
        return {"risk": column}
    if table == "reciprocal" and column in ("fixed", "broken", "changed"):
        return None  # these are against SEER, and the gallery's are against Full
    if table == "source" and column == "full":
        return row  # the source is SEER's, so Full's policy cannot filter by it
    return row | _BY_COLUMN[column] if column in _BY_COLUMN else None
