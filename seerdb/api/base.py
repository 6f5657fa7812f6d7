"""What the subjects of `SeerDB` share: the database, and the ways to hand back a result."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from seerdb.api.arguments import Names, Tags, listed, with_checked_arguments
from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.tags import tag_filters
from seerdb.reports.render.formats import SUFFIXES, check_format, render
from seerdb.reports.render.table import Table
from seerdb.store.database import Database
from seerdb.store.runs import choose_runs

log = logging.getLogger("seerdb")

FIGURE_SUFFIXES = (".pdf", ".png", ".svg")

FrameOrText: TypeAlias = Any  # a DataFrame, or text where a format is asked for


class Subject:
    """The methods of `SeerDB` that one file holds."""

    _database: Database
    _model_objects: WeakValueDictionary[str, Any]  # by run, for as long as the caller has them

    def __init_subclass__(cls) -> None:
        for name, member in vars(cls).copy().items():
            if callable(member) and not name.startswith("_"):
                setattr(cls, name, with_checked_arguments(member))


class FailedWithResult(SeerdbError):
    """The call failed, but has a `result` that is worth seeing, such as the table of a check."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def chosen_runs(database: Database, runs: Names, tags: Tags) -> list[str]:
    """For an operation that must not take every run unasked."""
    if not listed(runs) and not tags:
        raise InputError("No run is chosen. Give a name, a glob such as 'seer-*', or --tag KEY=VALUE.")
    return choose_runs(database, listed(runs), tag_filters(tags))


def check_positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"`{name}` must be 1 or more, not {count}.")


def frame_or_text(tables: Sequence[Table], format: str | None) -> FrameOrText:
    if format is not None:
        return render(tables, format)
    import pandas as pd

    return pd.concat([pd.DataFrame(each.rows, columns=each.columns) for each in tables], ignore_index=True)


def checked_format(format: str | None, file: Path | None = None) -> str | None:
    """The format that is given, else that of the file's suffix."""
    if format is not None:
        check_format(format)
        return format
    if file is None:
        return None
    for name, suffix in SUFFIXES.items():
        if suffix == file.suffix.lower():
            return name
    raise InputError(f"{file} has no known suffix. Use one of {', '.join(SUFFIXES.values())}, or give --format.")


def write_file(path: Path, content: str | bytes) -> Path:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name.")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(12)[8:] == b"DUCK":
                raise InputError(f"{path} is a database, and is left as it is. Write to another file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    log.info(f"Wrote {path}")
    return path


def write_tables(tables: Sequence[Table], format: str | None, file: Path) -> Path:
    return write_file(file, render(tables, format or "table", fit_window=False))
