"""A user's own SQL file as a table, with the marks of the runs that it uses."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from seerdb.core.errors import InputError
from seerdb.datasets.encodings import read_text
from seerdb.reports.context import Context, TableSpec
from seerdb.reports.marks import Mark
from seerdb.reports.table import Table
from seerdb.store.database import run_query
from seerdb.store.runs import runs_hidden


def own_query(path: Path) -> TableSpec:
    sql = read_text(path)

    def build(context: Context) -> Table:
        try:
            table = context.table(sql)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if context.named:
            if "run" not in table.columns:
                raise InputError(f"{path} gives no `run` column, so --run cannot filter it. Select one, or drop --run.")
            names = {run.run for run in context.runs}
            table.rows = [row for row in table.rows if row[table.columns.index("run")] in names]
        return table

    def marks_of(context: Context, table: Table) -> list[list[Mark]] | None:
        named = context.named_runs(table)
        return None if all(named) else _marks_by_trial(context, sql, _comparable(table), named)

    return TableSpec(path.stem, path.stem, None, build, marks_of=marks_of)


def _marks_by_trial(context: Context, sql: str, rows: list[str], named: list[list[str]]) -> list[list[Mark]]:
    """A row that names no run has a mark if the query no longer gives it once the runs with that mark are hidden."""
    marked, found = defaultdict(set), [list[Mark]() for _ in rows]
    for run, marks in context.marks.items():
        for mark in marks:
            marked[mark].add(run)
    for mark, runs in marked.items():
        without = set[str]()
        with runs_hidden(context.connection, runs), suppress(InputError):
            without = set(_comparable(Table.of("", "", run_query(context.connection, sql))))
        for row, names, own in zip(rows, named, found, strict=True):
            if runs.intersection(names) if names else row not in without:
                own.append(mark)
    return found


def _comparable(table: Table) -> list[str]:
    """Rounded, since a parallel sum can differ in its last digits."""
    return [repr([f"{value:.9g}" if isinstance(value, float) else value for value in row]) for row in table.rows]
