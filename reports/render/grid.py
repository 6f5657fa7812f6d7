"""A table as people read it: headings, and blocks of rows of text. Every format for reading writes one of these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from seerdb.reports.render.cells import is_numeric, printable, shown
from seerdb.reports.render.table import Accent, Table


@dataclass(frozen=True)
class Cell:
    text: str
    is_bold: bool = False
    signs: str = ""
    marks: str = ""  # of the run that it names


@dataclass(frozen=True)
class Column:
    name: str
    heading: tuple[str, ...]  # from the top down
    is_numeric: bool


@dataclass(frozen=True)
class Block:
    rows: list[list[Cell]]
    title: Cell | None = None


@dataclass(frozen=True)
class Grid:
    title: str
    columns: list[Column]
    blocks: list[Block]
    notes: list[str]
    labels: int = 0  # how many first columns say what a row is
    names_blocks: bool = False  # whether the first column is the same throughout a block

    @property
    def rows(self) -> list[list[Cell]]:
        return [row for block in self.blocks for row in block.rows]

    def only(self, places: Sequence[int]) -> "Grid":
        blocks = [Block([[row[place] for place in places] for row in block.rows], block.title) for block in self.blocks]
        labels = sum(place < self.labels for place in places)
        return replace(self, columns=[self.columns[place] for place in places], blocks=blocks, labels=labels)


@dataclass(frozen=True)
class Span:
    """A heading over neighbouring columns."""

    text: str
    start: int
    count: int


def grid_of(table: Table) -> Grid:
    """With all of the table's columns, but the marks of one whose signs and notes say them."""
    columns = [
        Column(name, tuple(map(printable, table.headings.get(name) or (name,))), is_numeric(table, place))
        for place, name in enumerate(table.columns)
    ]
    rows = [
        [_cell(table, number, *cell) for cell in zip(table.columns, row, strict=True)]
        for number, row in enumerate(table.rows)
    ]
    apart = [table.columns.index(name) for name in table.apart if name in table.columns]
    names_blocks = table.row_labels > 1 and not apart and len({row[0].text for row in rows}) < len(rows)

    def title(row: list[Cell]) -> str:
        return ", ".join(f"{columns[p].name} = {row[p].text}" if columns[p].is_numeric else row[p].text for p in apart)

    blocks = [
        Block(list(alike), Cell(key) if apart else None)
        for key, alike in groupby(rows, key=lambda row: row[0].text if names_blocks else title(row))
    ]
    notes = [printable(note) for note in table.notes]
    grid = Grid(printable(table.layout.caption or table.title), columns, blocks, notes, table.row_labels, names_blocks)
    return grid.only([p for p, name in enumerate(table.columns) if not (table.row_labels and name == "marks")])


def _cell(table: Table, number: int, column: str, value: object) -> Cell:
    accent = table.accents.get((number, column), Accent())
    text = shown(table, column, value)
    if accent.remark:
        text = accent.remark if value is None else f"{text} {accent.remark}"
    return Cell(text, accent.is_bold, accent.signs)


def group_rows(columns: Sequence[Column]) -> Iterator[list[Span]]:
    """The rows of groups above the columns' own headings. A span with no text stands where there is no group."""
    for level in range(max((len(column.heading) for column in columns), default=1) - 1):
        paths = [column.heading[: level + 1] if len(column.heading) > level + 1 else () for column in columns]
        spans, start = [], 0
        for path, alike in groupby(paths):
            spans.append(Span(path[-1] if path else "", start, count := len(list(alike))))
            start += count
        yield spans
