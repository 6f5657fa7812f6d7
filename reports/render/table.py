"""A table, ready to be written in any format, and its values as text."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import pyarrow as pa

Width = Literal["column", "page"]  # of a two-column paper: one column, or both

RUN_COLUMNS = ("run", "baseline", "source_run")  # those in which a table's row names a run
DASH = "-"
P_VALUES = ("p", "p_holm")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Accent:
    """How formats for reading set off a cell."""

    is_bold: bool = False
    signs: str = ""  # raised behind the value, such as "*"
    remark: str = ""  # behind the value, or in place of one that is absent, such as "unfinished"
    spread: float | None = None  # behind the value, after a ±


class Origin(NamedTuple):
    """Where a cell's number comes from, in a table whose rows do not say."""

    remark: str  # why it has no number, or one over only some samples
    run: str | None = None
    policy: str | None = None
    outcome: str | None = None  # of the samples that it counts


@dataclass(frozen=True)
class Layout:
    """What a user asks of a table's looks. CSV and JSON heed none of it."""

    caption: str | None = None
    label: str | None = None
    decimals: int | None = None
    width: Width | None = None
    keeps_columns: bool = False  # the user chose them, so a printed page shows even those that say nothing


@dataclass(frozen=True)
class RunLabel:
    """What a printed page may call a run in place of its name."""

    model: str
    dataset: str
    variant: str = ""  # its method and settings, where other runs have others
    display_name: str | None = None
    model_name: str | None = None  # the user's, or a folder's


@dataclass
class Table:
    name: str
    title: str
    columns: list[str]
    rows: list[list[Any]]
    notes: list[str] = field(default_factory=list)
    sql: str = ""
    rounds: bool = True  # whether formats for reading may round numbers; CSV and JSON never do
    percent: str = ""  # a pattern for the columns that hold percentages or points, which get one decimal
    runs: list[str] = field(default_factory=list)  # those that its rows name
    # By column: its heading from the top down. Neighbours that begin alike stand under one group.
    headings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    accents: dict[tuple[int, str], Accent] = field(default_factory=dict)  # by row number and column
    origins: dict[tuple[int, int], Origin] = field(default_factory=dict)  # by row number and column number
    row_labels: int = 0  # how many first columns say what a row is; equal values in the first of several form a block
    summary: "Table | None" = None  # what a printed page shows in place of a long table
    layout: Layout = field(default_factory=Layout)
    apart: tuple[str, ...] = ()  # rows that differ in these columns cannot be compared, and are set apart
    # For LaTeX and the report page alone: headings in place of column names, and what runs are called.
    page_headings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    run_labels: dict[str, RunLabel] = field(default_factory=dict)
    citations: list[str] = field(default_factory=list)  # the keys that LaTeX cites where a text has [@KEY]

    @classmethod
    def of(cls, name: str, title: str, data: pa.Table, rounds: bool = True) -> "Table":
        columns = [column.to_pylist() for column in data.columns]
        return cls(name, title, data.column_names, [list(row) for row in zip(*columns, strict=True)], rounds=rounds)

    @classmethod
    def of_records(cls, records: Sequence[dict[str, Any]]) -> "Table":
        """With the first one's keys as its columns."""
        return cls("", "", list(records[0]), [list(record.values()) for record in records])

    @property
    def is_laid_out(self) -> bool:
        """Whether it has its own headings or row labels, and with them its own names and marks."""
        return bool(self.headings or self.row_labels)

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def add_column(self, name: str, values: list[Any], after: str | None = None) -> None:
        place = self.columns.index(after) + 1 if after else len(self.columns)
        self.columns.insert(place, name)
        for row, value in zip(self.rows, values, strict=True):
            row.insert(place, value)

    def drop_columns(self, *names: str) -> None:
        places = [place for place, column in enumerate(self.columns) if column not in names]
        self.columns = [self.columns[place] for place in places]
        self.rows = [[row[place] for place in places] for row in self.rows]

    def drop_if_zero(self, *names: str) -> None:
        if not any(record[name] for record in self.records() for name in names):
            self.drop_columns(*names)


def shown(table: Table, column: str, value: Any) -> str:
    """A value as people read it."""
    if value is None:
        return DASH
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and (table.rounds or table.layout.decimals is not None):
        if column in ("tau", "own_tau"):
            return f"{value:g}"
        if column in P_VALUES:
            return "<0.001" if value < 0.001 else "<0.05" if 0.0495 <= value < 0.05 else f"{value:.3f}"
        usual = 1 if re.fullmatch(table.percent, column) else 3
        text = f"{value:.{usual if table.layout.decimals is None else table.layout.decimals}f}"
        if float(text) == 0 != value and column in ("gain_low", "gain_high"):
            return f"{value:.1g}"  # which side of zero it is on is the point
        return text.removeprefix("-") if float(text) == 0 else text
    return printable(as_text(value))


def printable(text: str) -> str:
    """With control characters, which a terminal would obey, spelt out."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral() else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def as_text(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def is_numeric(table: Table, place: int) -> bool:
    values = [row[place] for row in table.rows if row[place] is not None]
    return all(isinstance(value, int | float | Decimal) and not isinstance(value, bool) for value in values)
