"""A table as a printed page has it: short names, headings in words, an interval in one cell, and nothing said twice."""

import re
from collections import Counter
from dataclasses import replace
from itertools import groupby

from seerdb.core.paths import last_part
from seerdb.reports.render.cells import DASH, printable
from seerdb.reports.render.grid import Block, Cell, Column, Grid, grid_of
from seerdb.reports.render.table import RunLabel, Table

_OTHER_RUNS = ("baseline", "source_run")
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
    grid = replace(grid, columns=[_in_words(table, column) for column in grid.columns])
    if any("95%" in note for note in table.notes):
        grid = _with_intervals_joined(grid)
    if not table.rows or not {"run", "marks"} <= set(table.columns):
        return _with_labels(grid)
    return _with_labels(_by_run(table, grid if table.layout.keeps_columns else _without_idle_columns(table, grid)))


def short_model(model: str) -> str:
    """Without its service, organisation or folder."""
    return re.sub(r"^[\w.-]+:", "", last_part(model)).rpartition("/")[2] or model


def _in_words(table: Table, column: Column) -> Column:
    if column.name in table.headings:
        return column
    heading = table.page_headings.get(column.name) or _HEADINGS.get(column.name)
    if not heading and column.name == "gain" and re.fullmatch(table.percent, "gain"):
        heading = ("Gain", "Points")
    if not heading and re.fullmatch(r"[a-z\d]+(_[a-z\d]+)*", column.name):
        first, *rest = column.name.split("_")
        heading = (" ".join([_SPELT.get(first, first.capitalize()), *(_SPELT.get(word, word) for word in rest)]),)
    return replace(column, heading=heading or column.heading)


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
    kept, shared = [], []
    for place, column in enumerate(grid.columns):
        texts = {row[place].text for row in grid.rows}
        is_setting = column.name in _SETTINGS and len(column.heading) == 1
        if column.name == "answered" and all(row["answered"] == row.get("n") for row in table.records()):
            continue
        if is_setting and len(texts) == 1 and texts != {DASH}:
            shared.append(f"{column.heading[-1].lower()} = {min(texts)}")
        elif not (texts == {DASH} or (column.name in _ONLY_IF_ANY and texts <= {"0", DASH})):
            kept.append(place)
    notes = [f"In every row, {'; '.join(shared)}."] * bool(shared)
    return replace(grid, notes=[*notes, *grid.notes]).only(kept)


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
            run: (_called(label, with_model), label.dataset, label.variant * with_variant)
            for run, label in labels.items()
        }
        counts = Counter(tried.values())
        for run, (name, dataset, variant) in tried.items():
            if counts[name, dataset, variant] == 1:
                names.setdefault(run, printable(", ".join(filter(None, [name, dataset * with_dataset, variant]))))
    return names


def _called(label: RunLabel, with_model: bool) -> str:
    """Runs of several models may share a display name."""
    model = label.model_name or short_model(label.model)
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
    for row in rows:
        about = [row[place[name]].text for name in ("model", "dataset")[: 2 - by_dataset] if name in said]
        name = names.get(row[run].text) or row[run].text + (f" ({', '.join(about)})" if about else "")
        if by_dataset and (label := table.run_labels.get(row[run].text)):
            row[place["dataset"]] = Cell(printable(label.dataset))
        row[run] = Cell(name, marks=row[marks].text)
        for other in (place[column] for column in _OTHER_RUNS if column in place):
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
