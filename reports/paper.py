"""A paper's file: reading it, and building its tables and figures from one moment of the database, all or none."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.extensions import is_extension, look_in
from seerdb.core.paths import last_part
from seerdb.core.settings import Settings
from seerdb.datasets.files.yaml_files import read_yaml, validated
from seerdb.reports.names import as_number
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import P_VALUES, Table, printable, shown
from seerdb.reports.tables import catalog
from seerdb.reports.tables.request import SamplesRequest, Selection, TableRequest
from seerdb.store.database import Database

NUMBERS = "numbers"
_FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")  # what \input and \includegraphics take everywhere
_TEXT_KEYS = ("runs", "tags", "names", "where", "baseline", "caption", "label", "run", "beside", "samples")
# So that a tag 1.10 is not 1.1, and a value `no` not false.
_AS_WRITTEN = [
    (*section, key, *inner)
    for section in ((), ("tables", "*"), ("figures", "*"), (NUMBERS, "*"))
    for key in _TEXT_KEYS
    for inner in ((), ("*",))
]


class FigureRequest(Selection):
    figure: str
    format: Literal["pdf", "png", "svg"] = "pdf"


class SampleFigureRequest(SamplesRequest):
    format: Literal["pdf", "png", "svg"] = "pdf"


class NumberRequest(Settings):
    table: str  # one of the paper's, or else one of seerdb's
    where: dict[str, str] = Field(default_factory=dict)
    column: str
    decimals: int | None = Field(None, ge=0, le=10)


class _File(Selection):
    out: str = "generated"
    decimals: int | None = Field(None, ge=0, le=10)
    tables: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    figures: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    numbers: dict[str, dict[str, Any]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Paper:
    path: Path
    folder: Path
    tables: dict[str, TableRequest]
    figures: dict[str, FigureRequest | SampleFigureRequest]
    numbers: dict[str, NumberRequest]
    defaults: TableRequest  # for a number from a table that the paper does not print


def read_paper(path: Path) -> Paper:
    content = read_yaml(path, _AS_WRITTEN)
    try:
        return _paper(path, content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _paper(path: Path, content: Any) -> Paper:
    if not isinstance(content, dict) or not any(content.get(key) for key in ("tables", "figures", NUMBERS)):
        raise InputError("it must be a mapping with tables, figures or numbers.")
    listed = {key: dict.fromkeys(content[key]) for key in ("tables", "figures") if _is_list_of_names(content.get(key))}
    file = validated(_File, content | listed)
    shared = file.model_dump(include=set(Selection.model_fields), exclude_unset=True)
    of_tables = shared | {"decimals": file.decimals}

    def own(entry: dict[str, Any] | None) -> dict[str, Any]:
        names = (entry or {}).get("names", {})
        return (entry or {}) | ({"names": file.names | names} if isinstance(names, dict) else {})

    tables = {
        name: validated(
            TableRequest, of_tables | {"table": name, "label": f"tab:{name}"} | own(entry), f"tables.{name}"
        )
        for name, entry in _checked_names("tables", file.tables).items()
    }
    for request in tables.values():
        if request.table and request.table.lower().endswith(".sql"):
            request.table = str(path.parent / request.table)
    figures: dict[str, FigureRequest | SampleFigureRequest] = {
        name: validated(SampleFigureRequest, {"width": file.width} | own(entry), f"figures.{name}")
        if "samples" in (entry or {})
        else validated(FigureRequest, shared | {"figure": name} | own(entry), f"figures.{name}")
        for name, entry in _checked_names("figures", file.figures).items()
    }
    for name in file.numbers:
        if not re.fullmatch(r"[A-Za-z]+", name) or name.startswith("end"):
            raise InputError(
                f"numbers.{name}: a macro's name has only letters, and does not begin with `end`. Rename it."
            )
    numbers = {name: validated(NumberRequest, entry, f"numbers.{name}") for name, entry in file.numbers.items()}
    defaults = TableRequest(**of_tables)
    defaults.share(defaults.given())
    for name, table in tables.items():
        table.inherit(defaults, file.tables[name] or {})
    for name, figure in figures.items():
        figure.inherit(defaults, file.figures[name] or {})
    return Paper(path, path.parent / Path(file.out).expanduser(), tables, figures, numbers, defaults)


def _is_list_of_names(given: Any) -> bool:
    return isinstance(given, list) and all(isinstance(name, str) for name in given)


def _checked_names(section: str, entries: dict[str, Any]) -> dict[str, Any]:
    seen = {NUMBERS} if section == "tables" else set()
    for name in entries:
        if not _FILE_NAME.fullmatch(name):
            raise InputError(f"{section}.{name}: it names a file, so it has only letters, digits, - and _. Rename it.")
        if name.lower() in seen:
            raise InputError(f"{section}.{name}: another of the paper's files has that name. Rename it.")
        seen.add(name.lower())
    return entries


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
    text = _typeset(_rounded(value, request, table)) + _progress(record, request.column)
    where = "".join(f", {key}={wanted}" for key, wanted in request.where.items())
    source = printable(f"{request.column} of {request.table}{where}{f'; {marks}' if marks else ''}")
    return rf"\newcommand{{\{name}}}{{{text}}} % {' '.join(source.split())}"


def _rounded(value: int | float | Decimal, request: NumberRequest, table: Table) -> str:
    if (decimals := request.decimals) is None:
        return f"{value:,}" if isinstance(value, int) else shown(table, request.column, float(value))
    if request.column in P_VALUES:
        return f"<{10**-decimals:.{decimals}f}" if value < 10**-decimals else f"{value:.{decimals}f}"
    return shown(replace(table, layout=replace(table.layout, decimals=decimals)), request.column, float(value))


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


# Building the files.


def build_paper(database: Database, paper: Paper) -> dict[Path, bool]:
    """Each of its files, and whether it changed. One that would not change is left alone, for tools that watch it."""
    look_in(paper.path.resolve().parent)
    with database.open_to_read():  # so that no run writes between two entries
        contents = {paper.folder / name: content for name, content in _contents(database, paper)}
    with _naming_entry(paper, "at the top"):
        paper.defaults.refuse_unused_by_all([*paper.tables.values(), *paper.figures.values()])
    changed = {path: not path.is_file() or path.read_bytes() != content for path, content in contents.items()}
    paper.folder.mkdir(parents=True, exist_ok=True)
    for path in filter(changed.get, contents):
        path.write_bytes(contents[path])
    return changed


def _contents(database: Database, paper: Paper) -> Iterator[tuple[str, bytes]]:
    for name, request in paper.tables.items():
        with _naming_entry(paper, f"tables.{name}"):
            with request.opened(database) as context:
                tables = request.tables(context)
            yield f"{name}.tex", render(tables, "latex").encode()
    for name, figure in paper.figures.items():
        with _naming_entry(paper, f"figures.{name}"):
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
        request = paper.tables.get(name) or paper.defaults.model_copy(update={"table": _known(database, paper, name)})
        with request.opened(database) as context:
            return request.in_full(context)

    yield "% Written by `seerdb paper`, which overwrites any edit."
    for name, number in paper.numbers.items():
        with _naming_entry(paper, f"{NUMBERS}.{name}"):
            yield macro(name, number, whole(number.table), paper.tables.get(number.table, paper.defaults).names)


def _known(database: Database, paper: Paper, name: str) -> str:
    with catalog.reporting(database) as context:
        known = {*paper.tables, *catalog.all_tables(context)}
    if name not in known and not is_extension("table", name):
        raise unknown("table", name, known)
    return name


@contextmanager
def _naming_entry(paper: Paper, entry: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{paper.path}: {entry}: {error} Nothing was written.") from None
