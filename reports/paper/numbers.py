"""The numbers that a paper's text quotes, as LaTeX macros. Each is one cell of a table."""

import math
from dataclasses import replace
from decimal import Decimal
from typing import Any

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.paths import last_part
from seerdb.reports.paper.file import NumberRequest
from seerdb.reports.pivot.labels import as_number
from seerdb.reports.render.cells import P_VALUES, printable, shown
from seerdb.reports.render.table import Table

_COUNTS = ("n", "answered", "unanswered", "paired", "failed", "pending")


def macro(name: str, request: NumberRequest, table: Table, names: dict[str, str]) -> str:
    """Its line of numbers.tex. The number is rounded as the table rounds it, unless it has decimals of its own."""
    record = _only_row(request, table, names)
    value, marks = record[request.column], record.get("marks")
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal) or not math.isfinite(value):
        found = "empty" if value is None else f"{value!r}, which is no number"
        raise InputError(
            f"its {request.column} is {found}{f' ({marks})' if marks else ''}. Finish the run, or choose another."
        )
    if request.decimals is None:
        text = f"{value:,}" if isinstance(value, int) else shown(table, request.column, float(value))
    elif request.column in P_VALUES:
        text = (
            f"<{10**-request.decimals:.{request.decimals}f}"
            if value < 10**-request.decimals
            else f"{value:.{request.decimals}f}"
        )
    else:
        text = shown(
            replace(table, layout=replace(table.layout, decimals=request.decimals)), request.column, float(value)
        )
    where = "".join(f", {key}={wanted}" for key, wanted in request.where.items())
    source = printable(f"{request.column} of {request.table}{where}{f'; {marks}' if marks else ''}")
    return (
        rf"\newcommand{{\{name}}}{{{_typeset(text)}{_progress(record, request.column)}}} % {' '.join(source.split())}"
    )


def _progress(record: dict[str, Any], column: str) -> str:
    """An unfinished run's number is never quoted without the count that it rests on."""
    own, _, theirs = (record.get("marks") or "").partition("baseline: ")
    is_paired = "paired" in record and column.startswith(("gain", "p", "baseline", "fixed", "broken"))
    rests_on_baseline = is_paired or "paired" not in record
    if column in _COUNTS or not ("incomplete" in own or (rests_on_baseline and "incomplete" in theirs)):
        return ""
    if progress := record.get("run_answered"):
        return rf"\mbox{{ ({progress} answered)}}"
    count = record.get("paired" if is_paired else "answered")
    if count is None or count == record["n"]:  # what it lacks is no part of this number
        return r"\mbox{ (unfinished)}"
    return rf"\mbox{{ ({count:,} of {record['n']:,} answered)}}"


def _typeset(number: str) -> str:
    """For text and for mathematics alike."""
    return number.replace(",", "{,}").replace("-", r"\ensuremath{-}").replace("<", r"\ensuremath{<}")


def _only_row(request: NumberRequest, table: Table, names: dict[str, str]) -> dict[str, Any]:
    for column in (request.column, *request.where):
        if column not in table.columns:
            raise unknown("column", column, table.columns)
    records = table.records()
    for column, wanted in request.where.items():
        accepted = {wanted, names.get(wanted, wanted), *([last_part(wanted)] if column == "model" else [])}
        if not (matching := [record for record in records if _is_among(record[column], accepted)]):
            raise unknown(column, wanted, {str(record[column]) for record in records})
        records = matching
    if len(records) != 1:
        texts = [c for c in table.columns if all(isinstance(record[c], str) for record in records) and c != "marks"]
        differing = [column for column in texts if len({record[column] for record in records}) > 1]
        raise InputError(
            f"it fits {len(records)} rows. Add to its `where`: {first_few(differing or table.columns, 6)}."
        )
    return records[0]


def _is_among(value: Any, texts: set[str]) -> bool:
    if isinstance(value, float):
        return any(number is not None and math.isclose(value, number) for number in map(as_number, texts))
    return (str(value).lower() if isinstance(value, bool) else str(value)) in texts
