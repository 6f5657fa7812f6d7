"""A table as a printed page has it: headings, blocks of rows, short names and summaries."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from seerdb.core.paths import last_part
from seerdb.reports.render.table import DASH, RUN_COLUMNS, Accent, RunLabel, Table, is_numeric, printable, shown

# A table as people read it: headings, and blocks of rows of text. Every format for reading writes one of these.


@dataclass(frozen=True)
class Cell:
    text: str
    is_bold: bool = False
    signs: str = ""
    marks: str = ""  # of the run that it names
    spread: str = ""  # with its ±. It hangs behind the value, as signs do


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
    text, spread = (
        shown(table, column, value),
        "" if accent.spread is None else f"±{shown(table, column, accent.spread)}",
    )
    if accent.remark:
        text, spread = accent.remark if value is None else f"{text}{spread} {accent.remark}", ""
    return Cell(text, accent.is_bold, accent.signs, spread=spread)


def group_rows(columns: Sequence[Column]) -> Iterator[list[Span]]:
    """The rows of groups above the columns' own headings. A span with no text stands where there is no group."""
    for level in range(max((len(column.heading) for column in columns), default=1) - 1):
        paths = [column.heading[: level + 1] if len(column.heading) > level + 1 else () for column in columns]
        spans, start = [], 0
        for path, alike in groupby(paths):
            spans.append(Span(path[-1] if path else "", start, len(list(alike))))
            start += spans[-1].count
        yield spans


# For LaTeX and the report page: short names, headings in words, an interval in one cell, and nothing said twice.

_ONLY_IF_ANY = ("failed", "pending", "unanswered", "unparsed", "refused", "missing", "no_probes", "tokens")
_SETTINGS = ("tau", "coverage", "direct_answer", "grounder", "grounding", "grader")
_MOST_LABELS = 4
_SPELT = {word.lower(): word for word in ("AUROC", "AURC", "FPR", "F1", "IoU", "SD", "VCD", "RECAP", "SEER", "n", "p")}
_HEADINGS = {
    "fixed": ("Samples", "Fixed"),
    "broken": ("Samples", "Broken"),
    "tau": ("τ",),
}


def printed(table: Table) -> Table:
    """The table's summary in the table's layout, if it has one."""
    if table.summary is None:
        return table
    return replace(table.summary, name=table.name, layout=table.layout, run_labels=table.run_labels)


def condensed(table: Table) -> Grid:
    grid = grid_of(table)
    if table.row_labels or not table.rounds:  # laid out already, or a query's rows as they came
        return grid if table.row_labels else _with_labels(grid)
    grid = replace(grid, columns=[replace(each, heading=heading_in_words(table, each.name)) for each in grid.columns])
    if any("95%" in note for note in table.notes):
        grid = _with_intervals_joined(grid)
    if not table.rows or not {"run", "marks"} <= set(table.columns):
        return _with_labels(grid)
    return _with_labels(_by_run(table, grid if table.layout.keeps_columns else _without_idle_columns(table, grid)))


def _short_model(model: str) -> str:
    """Without its service, organisation or folder."""
    return re.sub(r"^[\w.-]+:", "", last_part(model)).rpartition("/")[2] or model


def heading_in_words(table: Table, name: str) -> tuple[str, ...]:
    """Of a column, from the top down."""
    heading = table.headings.get(name) or table.page_headings.get(name) or _HEADINGS.get(name)
    if not heading and name == "gain" and re.fullmatch(table.percent, "gain"):
        heading = ("Gain", "Points")
    if not heading and re.fullmatch(r"[a-z\d]+(_[a-z\d]+)*", name):
        first, *rest = name.split("_")
        heading = (" ".join([_SPELT.get(first, first.capitalize()), *(_SPELT.get(word, word) for word in rest)]),)
    return tuple(map(printable, heading or (name,)))


def _with_intervals_joined(grid: Grid) -> Grid:
    """A value, its interval and its p stand under one heading."""
    columns, names, highs = list(grid.columns), [column.name for column in grid.columns], []
    for low, name in enumerate(names[:-1]):
        stem = name.removesuffix("low")
        if not low or not re.fullmatch(r"(.+_)?low", name) or names[low + 1] != f"{stem}high":
            continue
        highs.append(low + 1)
        for row in grid.rows:
            bounds = row[low].text, row[low + 1].text
            row[low] = Cell(DASH if bounds == (DASH, DASH) else f"[{', '.join(bounds)}]")
        value, group = columns[low - 1], columns[low - 1].heading[:1] if f"{names[low - 1]}_" == stem else ()
        columns[low] = Column(name, (*group, "95% CI"), True)
        if group and len(value.heading) == 1:
            columns[low - 1] = replace(value, heading=(*group, "Value"))
        if names[low + 2 : low + 3] == ["p"]:
            columns[low + 2] = Column("p", (*group, "p"), True)
    return replace(grid, columns=columns).only([place for place in range(len(names)) if place not in highs])


def _without_idle_columns(table: Table, grid: Grid) -> Grid:
    """Those that are empty or count no fault go. A setting that all rows share goes to the notes."""
    places, shared = [], []
    for place, column in enumerate(grid.columns):
        texts = {row[place].text for row in grid.rows}
        is_setting = column.name in _SETTINGS and len(column.heading) == 1
        if column.name == "answered" and all(row["answered"] == row.get("n") for row in table.records()):
            continue
        if is_setting and len(texts) == 1 and texts != {DASH}:
            shared.append(f"{column.heading[-1].lower()} = {min(texts)}")
        elif not (texts == {DASH} or (column.name in _ONLY_IF_ANY and texts <= {"0", DASH})):
            places.append(place)
    notes = [f"In every row, {'; '.join(shared)}."] if shared else []
    return replace(grid, notes=[*notes, *grid.notes]).only(places)


def _run_names(table: Table, with_dataset: bool) -> dict[str, str]:
    """By run, the first that fits it alone of: its display name, its model, those with its settings, and its own name."""
    labels = {
        str(record["run"]): RunLabel(record["model"], str(record.get("dataset", "")), "", record.get("display_name"))
        for record in table.records()
        if isinstance(record.get("model"), str)
    } | table.run_labels
    names: dict[str, str] = {}
    for with_model, with_variant in ((False, False), (True, False), (False, True), (True, True)):
        tried = {
            run: (_called(label, with_model), label.dataset, label.variant if with_variant else "")
            for run, label in labels.items()
        }
        counts = Counter(tried.values())
        for run, (name, dataset, variant) in tried.items():
            if counts[name, dataset, variant] == 1:
                names.setdefault(
                    run, printable(", ".join(filter(None, [name, dataset if with_dataset else "", variant])))
                )
    return names


def _called(label: RunLabel, with_model: bool) -> str:
    """Runs of several models may share a display name."""
    model = label.model_name or _short_model(label.model)
    return f"{label.display_name}, {model}" if label.display_name and with_model else label.display_name or model


def _by_run(table: Table, grid: Grid) -> Grid:
    """A run with several rows heads them. With one row each, runs stand under their dataset."""
    place = {column.name: number for number, column in enumerate(grid.columns)}
    if not {"run", "marks"} <= set(place):
        return grid
    rows, run, marks = grid.rows, place["run"], place["marks"]
    said = {"run", "marks", *({"model", "dataset", "display_name"} & set(place))}
    # A user's query may put something else under these names.
    if len({tuple(row[place[name]] for name in said - {"marks"}) for row in rows}) > len({row[run] for row in rows}):
        said = {"run", "marks"}
    has_several = len({row[run] for row in rows}) < len(rows) and not table.apart and len(said) < len(place)
    by_dataset = "dataset" in said and not has_several and bool(table.apart or _are_together(rows, place["dataset"]))
    names, in_full = _run_names(table, with_dataset=not by_dataset), _run_names(table, with_dataset=True)
    in_brackets = ("model",) if by_dataset else ("model", "dataset")
    for row in rows:
        about = [row[place[name]].text for name in in_brackets if name in said]
        name = names.get(row[run].text) or row[run].text + (f" ({', '.join(about)})" if about else "")
        if by_dataset and (label := table.run_labels.get(row[run].text)):
            row[place["dataset"]] = Cell(printable(label.dataset))
        row[run] = Cell(name, marks=row[marks].text)
        for other in (place[column] for column in RUN_COLUMNS[1:] if column in place):
            row[other] = Cell(in_full.get(row[other].text, row[other].text))
    if has_several:
        grid = replace(grid, blocks=[Block(list(own), title) for title, own in groupby(rows, key=lambda r: r[run])])
        return grid.only([number for number, column in enumerate(grid.columns) if column.name not in said])
    if by_dataset and not table.apart:
        blocks = [Block(list(own), title) for title, own in groupby(rows, key=lambda row: row[place["dataset"]])]
        grid = replace(grid, blocks=blocks)
    grid.columns[run] = Column("run", ("Model" if by_dataset and len(names) >= len(rows) else "Run",), False)
    said = (said | set(table.apart)) - {"run"}
    return grid.only([run, *(n for n, column in enumerate(grid.columns) if column.name not in said and n != run)])


def _are_together(rows: list[list[Cell]], place: int) -> bool:
    return len(list(groupby(row[place] for row in rows))) == len({row[place] for row in rows})


def _with_labels(grid: Grid) -> Grid:
    """What comes before n says what a row is; without n, the first columns of text do."""
    names = [column.name for column in grid.columns]
    texts = next((place for place, column in enumerate(grid.columns) if column.is_numeric), 1)
    labels = names.index("n") if "n" in names else texts
    return replace(grid, labels=min(max(labels, 1), _MOST_LABELS, len(names)))


# Shorter forms of a long table, for a printed page. Each keeps its rows' runs and marks, and the table's notes.

Values = dict[str, Any]
LONG = 45  # rows; more than a page holds
_OF_A_RUN = ("run", "model", "dataset")


def grouped(table: Table, *keys: str) -> list[tuple[Values, list[Values]]]:
    """The rows of each run and value of the keys, behind what they share."""
    shared = [name for name in (*_OF_A_RUN, *keys, "run_answered", "marks") if name in table.columns]
    groups: dict[tuple[Any, ...], list[Values]] = {}
    for record in table.records():
        groups.setdefault(tuple(record[name] for name in shared), []).append(record)
    return [(dict(zip(shared, values, strict=True)), records) for values, records in groups.items()]


def summary(table: Table, records: Sequence[Values], note: str, **changes: Any) -> Table | None:
    """Of these rows, where `note` says how they sum the table up."""
    if not records:
        return None
    columns = sorted(dict.fromkeys(name for record in records for name in record), key=lambda name: name == "marks")
    rows = [[record.get(name) for name in columns] for record in records]
    notes = [f"{note} The table's CSV has all {len(table.rows):,} rows.", *table.notes]
    return replace(table, columns=columns, rows=rows, notes=notes, summary=None, **changes)


def subset(table: Table, is_shown: Callable[[Values], bool], note: str) -> Table | None:
    records = list(filter(is_shown, table.records()))
    return summary(table, records, note) if len(records) < len(table.rows) else None
