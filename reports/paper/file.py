"""Reading a paper's file. Nothing is built until all of it is valid."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from seerdb.core.errors import InputError
from seerdb.core.settings import Settings
from seerdb.datasets.files.yaml_files import read_yaml, validated
from seerdb.reports.tables.request import SamplesRequest, Selection, TableRequest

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
    (defaults := TableRequest(**of_tables)).share(defaults.given())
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
