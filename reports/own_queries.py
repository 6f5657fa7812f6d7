"""A user's own SQL file as a table, with the marks of the runs that it uses."""

import logging
import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError
from seerdb.datasets.files.encodings import read_text
from seerdb.reports.context import Context, TableSpec
from seerdb.reports.marks import Mark
from seerdb.reports.render.table import Table
from seerdb.store.database import run_query
from seerdb.store.querying import warn_of_loose_join
from seerdb.store.sql import runs_hidden

log = logging.getLogger("seerdb")


def own_query(path: Path) -> TableSpec:
    sql = read_text(path)
    return TableSpec(
        path.stem,
        path.stem,
        None,
        partial(query_rows, str(path), sql),
        marks_of=partial(marks_by_trial, str(path), sql),
    )


def query_rows(label: str, sql: str, context: Context) -> Table:
    warn_of_loose_join(context.connection, sql)
    try:
        table = context.table(sql)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    if context.named and "run" not in table.columns:
        raise InputError(f"{label} gives no `run` column, so --run cannot filter it. Select one, or drop --run.")
    return of_chosen_runs(context, table) if context.named else table


def of_chosen_runs(context: Context, table: Table) -> Table:
    if "run" in table.columns:
        names = {run.run for run in context.runs}
        table.rows = [row for row in table.rows if row[table.columns.index("run")] in names]
    return table


def marks_by_trial(label: str, sql: str, context: Context, table: Table) -> list[list[Mark]]:
    """A row has a mark if the query no longer gives it once the runs with that mark are hidden."""

    def given() -> set[str]:
        with suppress(InputError):
            return set(_comparable(Table.of("", "", run_query(context.connection, sql))))
        return set()

    marked, rows, found = defaultdict(set), _comparable(table), [list[Mark]() for _ in table.rows]
    for run, marks in context.marks.items():
        for mark in marks:
            marked[mark].add(run)
    if marked and not given().issuperset(rows):
        log.warning(f"{label} gives other rows each time, so they have only the marks of the runs that they name.")
        return found
    for mark, runs in marked.items():
        with runs_hidden(context.connection, runs):
            unchanged = given()
        for row, own in zip(rows, found, strict=True):
            own += [mark] * (row not in unchanged)
    return found


def _comparable(table: Table) -> list[str]:
    """Less what parallel work leaves to chance: a sum's last digits, and the order within a list or a joined text."""

    def settled(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.9g}"
        return repr(sorted(re.findall(r"\w+", str(value))) if isinstance(value, str | list) else value)

    return [repr(list(map(settled, row))) for row in table.rows]
