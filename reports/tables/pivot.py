"""The main table, `pivot`: its wide form, its form with a row for each cell, and their signs and notes."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, product
from string import ascii_lowercase
from typing import Any

from seerdb.core.errors import InputError, first_few
from seerdb.core.quotes import citation_key
from seerdb.reports.context import Context
from seerdb.reports.names import natural_key
from seerdb.reports.render.table import Accent, Origin, Table
from seerdb.reports.statistics import ALPHA
from seerdb.reports.tables.pivot_cells import Pivot, build_pivot
from seerdb.reports.tables.pivot_layout import Cell, Key, bare
from seerdb.reports.tables.pivot_references import CHANCE, COMMONEST
from seerdb.reports.tables.pivot_tests import BETTER, WORSE, arrow, is_significant

_FIGURES = (
    *("run", "policy", "n", "accuracy", "accuracy_low", "accuracy_high", "gain", "gain_low", "gain_high"),
    *("p", "p_holm", "significant", "best", "status", "marks", "metric"),
    *("answered", "paired", "paired_accuracy", "baseline_accuracy"),
)
_OF_SEEDS, _OF_QUOTES = ("runs", "sd"), ("source",)


def pivot_table(context: Context) -> Table:
    pivot = build_pivot(context)
    return _cell_table(pivot) if context.choices.read("cells") else _wide_table(pivot)


def _wide_table(pivot: Pivot) -> Table:
    """The rows' fields, one column for each of `column_keys`, and the marks."""
    grid = pivot.grid
    labels, row_keys, column_keys = _column_names(pivot, grid.rows), grid.row_keys(), grid.column_keys()
    headings = _distinct([_heading(pivot, key) for key in column_keys], "columns")
    row_texts = _distinct([_printed(pivot, grid.rows, key) for key in row_keys], "rows")
    names = _unique([" / ".join(heading) for heading in headings], taken=[*labels, "marks"])
    lines = [[grid.at(row + column) for column in column_keys] for row in row_keys]
    cells = [cell for line in lines for cell in line]
    signs, table = _Signs(cells), _empty(pivot, [*labels, *names, "marks"])
    for number, (texts, line) in enumerate(zip(row_texts, lines, strict=True)):
        named = list(zip(names, line, strict=True))
        marks = "; ".join(f"{name}: {text}" for name, cell in named if (text := _with_spread(cell)))
        table.rows.append([*texts, *(cell.value for cell in line), marks])
        for place, (name, cell) in enumerate(named, len(labels)):
            table.origins[number, place] = origin_of(cell)
            accent = Accent(cell.is_best, signs.of(cell), _progress(cell), cell.sd)
            if accent != Accent():
                table.accents[number, name] = accent
    table.headings = {label: (pivot.heading(field),) for label, field in zip(labels, grid.rows, strict=True)}
    table.headings |= dict(zip(names, headings, strict=True))
    table.row_labels, table.percent = len(labels), "(?s).*" if pivot.is_percent else ""
    table.notes = [*_about_numbers(pivot), *_about_looks(pivot, cells), *_about_tests(pivot), *signs.notes()]
    return table


def _cell_table(pivot: Pivot) -> Table:
    grid = pivot.grid
    names = _column_names(pivot, grid.axes)
    table = _empty(pivot, list(dict.fromkeys([*names, *_figure_names(pivot)])))
    keys = [row + column for row in grid.row_keys() for column in grid.column_keys()]
    cells = list(map(grid.at, keys))
    signs = _Signs(cells)
    for number, (key, cell) in enumerate(zip(keys, cells, strict=True)):
        record = _figures(pivot, cell) | dict(zip(names, _printed(pivot, grid.axes, key), strict=True))
        table.rows.append([record.get(column) for column in table.columns])
        if signs.of(cell):
            table.accents[number, "accuracy"] = Accent(signs=signs.of(cell))
    table.row_labels, table.percent = len(names), r".*accuracy.*|gain.*|sd" if pivot.is_percent else ""
    table.notes = [*_about_numbers(pivot), *_about_tests(pivot), *signs.notes()]
    return table


def _empty(pivot: Pivot, columns: list[str]) -> Table:
    fields = [pivot.heading(field) for field in pivot.grid.axes]
    title = f"{pivot.subject} by {' and '.join(filter(None, [', '.join(fields[:-1]), fields[-1]]))}"
    keys = {key for cell in pivot.grid.cells.values() if cell.source and (key := citation_key(cell.source))}
    return Table("", title, columns, [], runs=sorted({each.run for each in pivot.grid.shown()}), citations=sorted(keys))


def _figure_names(pivot: Pivot) -> list[str]:
    has_quotes = any(cell.source for cell in pivot.grid.cells.values())
    return [*_FIGURES, *(_OF_SEEDS if pivot.grid.over else ()), *(_OF_QUOTES if has_quotes else ())]


def _figures(pivot: Pivot, cell: Cell) -> dict[str, Any]:
    record: dict[str, Any] = {"accuracy": cell.value, "gain": cell.gain, "status": cell.status}
    record |= {
        "sd": cell.sd,
        "source": cell.source,
        "best": cell.is_best,
        "marks": _with_baselines(cell),
        "p_holm": cell.p_holm,
        "significant": is_significant(cell),
        "paired": cell.paired,
        "paired_accuracy": cell.paired_value,
        "baseline_accuracy": cell.baseline_value,
    }
    if not cell.scores or not (cell.score or cell.value is not None):
        return record
    datasets, scale = [each.scores for each in cell.members or [cell]], cell.scores[0].scale
    record |= {
        "policy": " / ".join(dict.fromkeys(score.policy for score in cell.scores)),
        "n": sum(scores[0].n for scores in datasets),
        "answered": sum(min(score.answered for score in scores) for scores in datasets),
        "runs": min(map(len, datasets)),
    }
    if cell.score:
        record |= {"run": " + ".join(score.run for score in cell.scores), "metric": cell.score.metric}
    if interval := pivot.interval(cell):
        record |= {"accuracy_low": scale * interval.low, "accuracy_high": scale * interval.high}
    if cell.test:
        record |= {"gain_low": scale * cell.test.low, "gain_high": scale * cell.test.high, "p": cell.test.p}
    return record


def origin_of(cell: Cell) -> Origin:
    if not (cell.score and cell.score.n):
        return Origin(cell.reason)
    counted = None if cell.score.fields else "right"
    outcome = "unfinished" if cell.value is None and not cell.score.is_finished else counted
    runs = f"the mean of {', '.join(score.run for score in cell.scores)}; this opens the first"
    return Origin(cell.reason or (runs if len(cell.seeds) > 1 else ""), cell.score.run, cell.score.policy, outcome)


def _progress(cell: Cell) -> str:
    if cell.status != "unfinished":
        return ""
    return "unfinished" if cell.value is None else f"({cell.progress})"


def _marks(cell: Cell) -> str:
    if cell.value is None:
        return f"{cell.status} ({cell.reason})"
    count = [f"{cell.progress} answered"] if cell.status == "unfinished" else []
    return ", ".join(dict.fromkeys([*count, *(caveat.text for caveat in cell.caveats if caveat.text)]))


def _with_spread(cell: Cell) -> str:
    """For CSV and JSON, whose cells hold one number."""
    return ", ".join(filter(None, ["" if cell.sd is None else f"sd {cell.sd:.4g}", _marks(cell)]))


def _with_baselines(cell: Cell) -> str:
    """A gain may be quoted without its baseline's cell."""
    theirs = dict.fromkeys(each.text for other in cell.baselines for each in other.caveats if not each.is_of_its_test)
    has_gain = theirs and cell.gain is not None
    return "; ".join(filter(None, [_marks(cell), f"baseline: {', '.join(theirs)}" if has_gain else ""]))


def _printed(pivot: Pivot, fields: Sequence[str], key: Key) -> Key:
    return tuple(pivot.printed(field, value) for field, value in zip(fields, key, strict=True))


def _heading(pivot: Pivot, key: Key) -> Key:
    """A tag's or a setting's value says little without its name."""
    fields = pivot.grid.columns
    printed = zip(fields, _printed(pivot, fields, key), strict=True)
    worded = [
        pivot.source.headings.get(text, text) if field in pivot.source.fields else text for field, text in printed
    ]
    texts = zip(fields, key, worded, strict=True)
    heading = (f"{pivot.heading(field)} {text}" if "." in field and text == raw else text for field, raw, text in texts)
    return tuple(heading) or ("score" if pivot.source.fields else "accuracy",)


def _column_names(pivot: Pivot, fields: Sequence[str]) -> list[str]:
    """A tag or a setting keeps its prefix only where its bare name is another column's."""
    taken = [*_figure_names(pivot), *map(bare, pivot.grid.axes)]
    return [field if taken.count(bare(field)) > 1 else bare(field) for field in fields]


def _distinct(keys: list[Key], kind: str) -> list[Key]:
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(f"Two {kind} would both be printed as '{' / '.join(key)}'. Give them different names.")
    return keys


def _unique(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """A dataset may be called `model` or `marks`."""
    used = list(taken)
    for name in names:
        while name in used:
            name += " accuracy"
        used.append(name)
    return used[len(taken) :]


# Signs, and the notes that explain them.


class _Signs:
    """A letter, in the table's order, for the caveats that the same cells have. Those of every number need only a note."""

    def __init__(self, cells: list[Cell]) -> None:
        numbers = [cell for cell in cells if cell.value is not None]
        self._notes: dict[frozenset[Cell], list[str]] = defaultdict(list)
        for caveat in dict.fromkeys(caveat for cell in numbers for caveat in cell.caveats if caveat.note):
            self._notes[frozenset(cell for cell in numbers if caveat in cell.caveats)].append(caveat.note)
        self._general = self._notes.pop(frozenset(numbers), [])
        letters = ("".join(word) for size in count(1) for word in product(ascii_lowercase, repeat=size))
        self._letters = {signed: next(letters) for signed in self._notes}

    def of(self, cell: Cell) -> str:
        sign = "" if cell.sign_is_in_note else arrow(cell)
        return sign + ",".join(letter for signed, letter in self._letters.items() if cell in signed)

    def notes(self) -> list[str]:
        general = [f"All cells: {note[0].lower()}{note[1:]}" for note in self._general]
        return general + [f"({letter}) {' '.join(self._notes[signed])}" for signed, letter in self._letters.items()]


def _about_numbers(pivot: Pivot) -> list[str]:
    grid = pivot.grid
    order = grid.values("dataset") if "dataset" in grid.axes else sorted(pivot.sizes, key=natural_key)
    sizes = [f"{pivot.sizes[each]:,} ({pivot.printed('dataset', each)})" for each in order if each in pivot.sizes]
    policies = sorted({grid.value("policy", score) for score in grid.shown()})
    is_unsaid = "policy" not in grid.axes and len(policies) == 1 and not pivot.source.fields
    whose = f" of {pivot.printed('policy', policies[0])}" if is_unsaid else ""
    unit = f"{',' if whose else ''} in percent" if pivot.is_percent else ""
    notes = [f"{pivot.subject}{whose}{unit}" + (f"; n = {', '.join(sizes)}." if sizes else ".")]
    if pivot.metrics:
        listed = (f"{pivot.printed('dataset', each)}: {pivot.metrics[each]}" for each in order if each in pivot.metrics)
        notes.append(f"The score of {'; of '.join(listed)}.")
    notes += pivot.source.notes(grid.shown())
    if pivot.left_out:
        notes.append(f"Runs of other methods are left out: {first_few(pivot.left_out)}.")
    if grid.over and pivot.runs_per_cell > 1:
        single = "; a number without ± is of one run" if any(len(c.seeds) == 1 for c in grid.cells.values()) else ""
        over = f"{pivot.runs_per_cell} runs that differ in {pivot.heading(grid.over)}"
        notes.append(f"Mean ± sample standard deviation over {over}{single}.")
    elif grid.over:
        notes.append(f"Every cell is of one run: no two in a cell differ in {pivot.heading(grid.over)}.")
    if grid.mean:
        notes.append("A mean weights the datasets equally.")
    if any(cell.source for cell in grid.cells.values()):
        notes.append("Quoted numbers rest on other work's samples, prompts and grading, and are not ranked or tested.")
    if any(CHANCE in key and not cell.scores for key, cell in grid.cells.items()):
        notes.append(
            f"{CHANCE.capitalize()}: a uniform guess among the options. {COMMONEST.capitalize()}: always the most frequent "
            "right answer or letter, in each group that the score averages. A dash where either has no meaning."
        )
    if any(score.faults["unparsed"] or score.faults["refused"] for score in grid.shown()):
        notes.append("A reply that gives no answer counts as wrong.")
    return notes + _unseen_differences(pivot) + pivot.grading


def _unseen_differences(pivot: Pivot) -> list[str]:
    """Or a reader would take a row's cells for one model's, or one method's."""
    grid, notes = pivot.grid, []
    if "run" in grid.axes:
        return []
    for name in ("model", "dataset", "method"):
        values = sorted({grid.value(name, c.score) for c in grid.cells.values() if c.score}, key=natural_key)
        if name not in grid.axes and len(values) > 1 and not _follows_from_a_field(pivot, name):
            notes.append(f"The cells differ in {name}: {first_few((pivot.printed(name, each) for each in values), 4)}.")
    return notes


def _follows_from_a_field(pivot: Pivot, name: str) -> bool:
    """A display name, a tag or a policy can stand for it."""
    grid = pivot.grid
    for axis in (axis for axis in grid.axes if axis not in ("model", "dataset", "method")):
        pairs = {(grid.value(axis, score), grid.value(name, score)) for c in grid.cells.values() if (score := c.score)}
        if len(pairs) == len(dict(pairs)):
            return True
    return False


def _about_tests(pivot: Pivot) -> list[str]:
    if not pivot.baseline:
        return []
    field, cells = pivot.baseline.field, pivot.grid.cells.values()
    against = pivot.printed(field, pivot.baseline.value)
    against = f"{pivot.heading(field)} {against}" if "." in field and against == pivot.baseline.value else against
    tests = sum(cell.p_holm is not None for cell in cells)
    if not tests:
        return [f"No cell could be tested against {against}."]
    comparisons = "1 comparison" if tests == 1 else f"{tests} comparisons"
    spread = ", allowing for the spread of the runs where there are several" if pivot.runs_per_cell > 1 else ""
    how = f"paired test, clustered by image{spread}, p < {ALPHA} after Holm's correction for {comparisons}"
    return [f"{BETTER}/{WORSE}: better/worse than {against} ({how})."]


def _about_looks(pivot: Pivot, cells: list[Cell]) -> list[str]:
    among = ", quoted numbers apart" if any(cell.source for cell in cells) else ""
    best = f"best {pivot.heading(rivalry)} for its model and" if (rivalry := pivot.grid.rivalry) else "best on its"
    notes = [f"Bold: {best} dataset{among}."] if any(cell.is_best for cell in cells) else []
    if any(cell.status == "missing" for cell in cells):
        is_mixed = any(cell.reason.startswith("its cells differ") for cell in cells)
        notes.append(f"A dash: no result{', or a mean that would mix methods or policies' if is_mixed else ''}.")
    return notes
