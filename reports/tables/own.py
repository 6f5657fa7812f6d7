"""Users' own tables: a SQL file, a query that the database holds, or a function."""

import inspect
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from seerdb.core.errors import USER_CODE_FAULTS, InputError
from seerdb.core.extensions import failure, load_extension
from seerdb.datasets.files.text import read_text
from seerdb.reports.context import Context, TableSpec
from seerdb.reports.render.table import Table
from seerdb.reports.tables.marks import Mark
from seerdb.reports.tables.query_statistics import is_per_sample, summarised
from seerdb.store.database import run_query
from seerdb.store.plugins import Plugin, check
from seerdb.store.querying import warn_of_loose_join
from seerdb.store.sql import runs_hidden

log = logging.getLogger("seerdb")


def own_query(path: Path) -> TableSpec:
    sql = read_text(path)
    return TableSpec(
        path.stem,
        path.stem,
        None,
        partial(_query_rows, str(path), sql),
        marks_of=partial(_marks_by_hiding_runs, str(path), sql),
    )


def _query_rows(label: str, sql: str, context: Context) -> Table:
    warn_of_loose_join(context.connection, sql)
    try:
        table = context.table(sql)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    if context.named and "run" not in table.columns:
        raise InputError(f"{label} gives no `run` column, so --run cannot filter it. Select one, or drop --run.")
    return _of_chosen_runs(context, table) if context.named else table


def _of_chosen_runs(context: Context, table: Table) -> Table:
    if "run" in table.columns:
        names = {run.run for run in context.runs}
        table.rows = [row for row in table.rows if row[table.columns.index("run")] in names]
    return table


def _marks_by_hiding_runs(label: str, sql: str, context: Context, table: Table) -> list[list[Mark]]:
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
            if row not in unchanged:
                own.append(mark)
    return found


def _comparable(table: Table) -> list[str]:
    """Less what parallel work leaves to chance: a sum's last digits, and the order within a list or a joined text."""

    def settled(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.9g}"
        return repr(sorted(re.findall(r"\w+", str(value))) if isinstance(value, str | list) else value)

    return [repr(list(map(settled, row))) for row in table.rows]


class BrokenTable(InputError):
    """A user's table fails. A whole report says so, and leaves it out."""


def stored_table(plugin: Plugin) -> TableSpec:
    def query(context: Context) -> str:
        check(context.connection, plugin)  # it may have come in a bundle
        return plugin.sql[0]

    def marks(context: Context, table: Table) -> list[list[Mark]]:
        if "run" in table.columns:
            return [[] for _ in table.rows]
        return _marks_by_hiding_runs(plugin.label, plugin.sql[0], context, table)

    return TableSpec(
        plugin.name,
        _title(plugin.sql[0]) or plugin.name,
        None,
        partial(_built, plugin.name, query, is_stored=True),
        marks_of=marks,
    )


def installed_table(name: str) -> TableSpec:
    """Its code is loaded only when it is built."""
    return function_table(lambda context: load_extension("table", name)(context), name)


def function_table(function: Callable[[Context], Any], name: str | None = None, method: str | None = None) -> TableSpec:
    """The first line of the function's docstring is its title."""
    name = name or getattr(function, "__name__", "table")
    title = (inspect.getdoc(function) or name).splitlines()[0].rstrip(".")

    def marks(context: Context, table: Table) -> list[list[Mark]]:
        """A row that names no run may rest on any."""
        every = [mark for run in context.of_method(method) for mark in context.marks_of(run.run)]
        return [[] if "run" in table.columns else every for _ in table.rows]

    def build(context: Context) -> Table:
        return _built(name, function, context.with_runs(context.of_method(method)))

    return TableSpec(name, title, method, build, marks_of=marks)


def _built(name: str, function: Callable[[Context], Any], context: Context, is_stored: bool = False) -> Table:
    """A function is given the chosen runs, and a stored query is not."""
    try:
        given = function(context)
        if isinstance(given, str):
            warn_of_loose_join(context.connection, given)
            rows = context.arrow(given)
        elif hasattr(given, "to_records"):
            rows = pa.Table.from_pandas(given.reset_index(drop=not any(given.index.names)), preserve_index=False)
        else:
            raise TypeError(f"it returned {type(given).__name__}, not a DataFrame or a query's text")
        if is_per_sample(rows):
            return summarised(context, rows)
        if is_stored and context.named and "run" not in rows.column_names:
            raise InputError("it gives no `run` column, so --run cannot filter it. Select one, or drop --run.")
        return _of_chosen_runs(context, Table.of("", "", rows))
    except InputError as error:
        raise BrokenTable(f"Table '{name}': {str(error).removeprefix(f'Table {name!r}: ')}") from None
    except USER_CODE_FAULTS as error:
        raise BrokenTable(str(failure(f"Table '{name}'", "while it was built", error))) from None


def statistics_table(
    context: Context, query: str, value: str | None = None, by: Sequence[str] = (), against: str | None = None
) -> Table:
    """Of a query's text, or of a .sql file."""
    is_file = query.lower().endswith(".sql")
    name, sql = (Path(query).stem, read_text(Path(query))) if is_file else ("statistics", query)

    def build(context: Context) -> Table:
        warn_of_loose_join(context.connection, sql)
        try:
            return summarised(context, context.arrow(sql), value, by, against)
        except InputError as error:
            raise InputError(f"{query}: {error}" if is_file else str(error)) from None

    return context.build(TableSpec(name, _title(sql) or name.capitalize(), None, build))


def _title(sql: str) -> str:
    """A first line that is a comment."""
    first = sql.strip().partition("\n")[0]
    return first.removeprefix("--").strip().rstrip(".") if first.startswith("--") else ""
