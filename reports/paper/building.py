"""Building a paper's files from one moment of the database. If any entry fails, none is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from seerdb.core.errors import InputError, unknown
from seerdb.core.extensions import is_extension, look_in
from seerdb.reports import catalog
from seerdb.reports.paper.file import NUMBERS, FigureRequest, Paper, SampleFigureRequest
from seerdb.reports.paper.numbers import macro
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Table
from seerdb.reports.request import TableRequest
from seerdb.store.database import Database


def build_paper(database: Database, paper: Paper) -> dict[Path, bool]:
    """Each of its files, and whether it changed. One that would not change is left alone, for tools that watch it."""
    look_in(paper.path.resolve().parent)
    with database.reading():  # so that no run writes between two entries
        contents = {paper.folder / name: content for name, content in _contents(database, paper)}
    with _blaming(paper, "at the top"):
        paper.defaults.refuse_unused_by_all([*paper.tables.values(), *paper.figures.values()])
    changed = {path: not path.is_file() or path.read_bytes() != content for path, content in contents.items()}
    paper.folder.mkdir(parents=True, exist_ok=True)
    for path in filter(changed.get, contents):
        path.write_bytes(contents[path])
    return changed


def _contents(database: Database, paper: Paper) -> Iterator[tuple[str, bytes]]:
    for name, request in paper.tables.items():
        with _blaming(paper, f"tables.{name}"):
            table = _one_table(database, request)
            yield f"{name}.tex", render([table], "latex").encode()
    for name, figure in paper.figures.items():
        with _blaming(paper, f"figures.{name}"):
            yield f"{name}.{figure.format}", _figure(database, figure)
    if paper.numbers:
        yield f"{NUMBERS}.tex", "".join(f"{line}\n" for line in _macros(database, paper)).encode()


def _figure(database: Database, figure: FigureRequest | SampleFigureRequest) -> bytes:
    from seerdb.reports.plotting import figure_file
    from seerdb.reports.sample_figure import sample_figure_file

    if isinstance(figure, SampleFigureRequest):
        return sample_figure_file(database, figure, figure.format)
    with figure.opened(database) as context:
        return figure_file(context, figure.figure, figure.format, figure.width, figure.names)


def _macros(database: Database, paper: Paper) -> Iterator[str]:
    @cache
    def whole(name: str) -> Table:
        """With every column, and the main table with a row for each cell."""
        request = paper.tables.get(name) or paper.defaults.model_copy(update={"table": _known(database, paper, name)})
        return _one_table(
            database, request.model_copy(update={"cells": True} if request.table == catalog.PIVOT else {"columns": []})
        )

    yield "% Written by `seerdb paper`, which overwrites any edit."
    for name, number in paper.numbers.items():
        with _blaming(paper, f"{NUMBERS}.{name}"):
            yield macro(name, number, whole(number.table), paper.tables.get(number.table, paper.defaults).names)


def _known(database: Database, paper: Paper, name: str) -> str:
    with catalog.reporting(database) as context:
        known = {*paper.tables, *catalog.table_names(context)}
    if name not in known and not is_extension("table", name):
        raise unknown("table", name, known)
    return name


def _one_table(database: Database, request: TableRequest) -> Table:
    with request.opened(database) as context:
        if request.table == "main" and context.of_method(catalog.TABLES["main"].method):
            context = context.narrowed([catalog.TABLES["main"].method or ""])  # by itself, it is each method's
        first, *more = request.tables(context)
    if more:
        raise InputError(
            f"these runs give several tables: {', '.join(table.name for table in (first, *more))}. Name one."
        )
    return first


@contextmanager
def _blaming(paper: Paper, entry: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{paper.path}: {entry}: {error} Nothing was written.") from None
