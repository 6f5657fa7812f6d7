"""Building a paper's files from one moment of the database. If any entry fails, none is written."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.extensions import is_extension, look_in
from seerdb.core.paths import last_part
from seerdb.reports.names import as_number
from seerdb.reports.paper.file import NUMBERS, FigureRequest, NumberRequest, Paper, SampleFigureRequest
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import P_VALUES, Table, printable, shown
from seerdb.reports.tables import catalog
from seerdb.reports.tables.request import TableRequest
from seerdb.store.database import Database

# The numbers that a paper's text quotes, as LaTeX macros. Each is one cell of a table.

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


# Building a paper's files from one moment of the database. If any entry fails, none is written.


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
    from seerdb.reports.plots.catalog import figure_file
    from seerdb.reports.plots.samples import sample_figure_file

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
