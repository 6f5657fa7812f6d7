"""The samples behind a table's cell."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import InputError, unknown
from seerdb.reports.base import Report
from seerdb.reports.context import Counted, Record
from seerdb.reports.explorer.data import Data
from seerdb.reports.tables import benchmarks
from seerdb.store.sql import identifier

EQUAL = ("relation", "family", "subset", "source", "answer", "prediction", "n_options", "answer_position")
_POLICIES = Counted(
    "FROM _flagged('_decisions')",
    ["policy"],
    ["answered", "accuracy", "baseline_accuracy", "fixed", "broken", "unparsed", "refused", "failed", "pending"],
)


@dataclass(frozen=True)
class Cell:
    table: str
    column: str
    row: dict[str, Any]  # its keys
    positions: pa.ChunkedArray  # of the samples that it counts
    among: int | None  # how many its denominator has, unless it rests on its whole row


def _counted(report: Report) -> dict[str, Counted]:
    return {**report.counted, "policies": _POLICIES, "ablation": _POLICIES, benchmarks.TABLE.name: benchmarks.COUNTED}


def behind(report: Report, table: str, record: Record, column: str) -> dict[str, Any] | None:
    """The filters that open the samples behind a cell, or None if no set of samples is."""
    if record[column] is None:
        return None
    counted = _counted(report).get(table)
    if counted and column in (*counted.flags, *counted.whole):
        row = {"row": json.dumps({key: record[key] for key in counted.keys}, default=str)} if counted.keys else {}
        return {"cell": f"{table}:{column}", **row, **counted.shown_as(record, column)}
    if any(table == getattr(each, "name", getattr(each, "__name__", None)) for each in report.tables):
        filters = {name: record[name] for name in (*EQUAL, "policy", "risk") if record.get(name) not in (None, "all")}
        return report.behind(table, record, column, filters)
    return None


def cell_of(data: Data, run: str, filters: Mapping[str, str]) -> Cell | None:
    """The one that the filters name."""
    if "cell" not in filters:
        return None
    table, _, column = filters["cell"].partition(":")
    tables = _counted(data.report(run))
    if table not in tables:
        raise unknown("table", table, tables)
    counted = tables[table]
    if column not in (columns := (*counted.flags, *counted.whole)):
        raise unknown("column", column, columns)
    row = _row(filters.get("row", "{}"), counted)
    rows = rows_in(data, run, counted, row)
    if column not in counted.flags:
        return Cell(table, column, row, rows["position"], None)
    return Cell(table, column, row, rows["position"].filter(rows[column]), rows.num_rows - rows[column].null_count)


def _row(text: str, counted: Counted) -> dict[str, Any]:
    try:
        row = json.loads(text)
    except ValueError:
        row = None
    if not isinstance(row, dict) or row.keys() != {*counted.keys} or {list, dict} & {*map(type, row.values())}:
        raise InputError(f"row must be a JSON object with a value for each of: {', '.join(counted.keys) or 'nothing'}.")
    return row


def rows_in(data: Data, run: str, counted: Counted, row: Record) -> pa.Table:
    """The samples of one row of a table, with their flags. All the rows that no `$KEY` tells apart are read at once."""
    given = {key: row[key] for key in re.findall(r"\$(\w+)", counted.rows) if key in row}
    keys = [key for key in counted.keys if key not in given]
    columns = ", ".join(map(identifier, ("position", *keys, *counted.flags)))
    rows = data.query(f"SELECT {columns} FROM ({counted.rows}) WHERE run = $run", run=run, **given)
    for key in keys:
        try:
            value = pa.scalar(row[key]).cast(rows[key].type)
        except (pa.ArrowException, OverflowError):
            raise InputError(f"No row has {row[key]!r} as its {key}.") from None
        rows = rows.filter(pc.is_null(rows[key]) if row[key] is None else pc.equal(rows[key], value))
    return rows
