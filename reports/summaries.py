"""Shorter forms of a long table, for a printed page. Each keeps its rows' runs and marks, and the table's notes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from seerdb.reports.render.table import Table

Record = dict[str, Any]
LONG = 45  # rows; more than a page holds
_OF_A_RUN = ("run", "model", "dataset")


def grouped(table: Table, *keys: str) -> list[tuple[Record, list[Record]]]:
    """The rows of each run and value of the keys, behind what they share."""
    shared = [name for name in (*_OF_A_RUN, *keys, "run_answered", "marks") if name in table.columns]
    groups: dict[tuple[Any, ...], list[Record]] = {}
    for record in table.records():
        groups.setdefault(tuple(record[name] for name in shared), []).append(record)
    return [(dict(zip(shared, values, strict=True)), records) for values, records in groups.items()]


def summary(table: Table, records: Sequence[Record], note: str, **changes: Any) -> Table | None:
    """Of these rows, where `note` says how they sum the table up."""
    if not records:
        return None
    columns = sorted(dict.fromkeys(name for record in records for name in record), key=lambda name: name == "marks")
    rows = [[record.get(name) for name in columns] for record in records]
    notes = [f"{note} The table's CSV has all {len(table.rows):,} rows.", *table.notes]
    return replace(table, columns=columns, rows=rows, notes=notes, summary=None, **changes)


def subset(table: Table, is_kept: Callable[[Record], bool], note: str) -> Table | None:
    records = list(filter(is_kept, table.records()))
    return summary(table, records, note) if len(records) < len(table.rows) else None
