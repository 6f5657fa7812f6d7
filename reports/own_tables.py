"""Users' tables: a query that the file holds, or a function."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from seerdb.core.errors import USER_CODE_FAULTS, InputError
from seerdb.core.extensions import failure, load_extension
from seerdb.datasets.files.encodings import read_text
from seerdb.reports.context import Context, TableSpec
from seerdb.reports.marks import Mark
from seerdb.reports.own_queries import marks_by_trial, of_chosen_runs
from seerdb.reports.query_statistics import is_per_sample, summarised
from seerdb.reports.render.table import Table
from seerdb.store.plugin_sql import Plugin, check
from seerdb.store.querying import warn_of_loose_join


class BrokenTable(InputError):
    """A user's table fails. A whole report says so, and leaves it out."""


def stored_table(plugin: Plugin) -> TableSpec:
    def query(context: Context) -> str:
        check(context.connection, plugin)  # it may have come in a bundle
        return plugin.sql[0]

    def marks(context: Context, table: Table) -> list[list[Mark]]:
        return (
            [[] for _ in table.rows]
            if "run" in table.columns
            else marks_by_trial(plugin.label, plugin.sql[0], context, table)
        )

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
        every = (
            []
            if "run" in table.columns
            else [mark for run in context.of_method(method) for mark in context.marks.get(run.run, [])]
        )
        return [every for _ in table.rows]

    def build(context: Context) -> Table:
        return _built(name, function, context.narrowed([method]) if method else context)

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
        return of_chosen_runs(context, Table.of("", "", rows))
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
