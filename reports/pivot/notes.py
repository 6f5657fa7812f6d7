"""A main table's signs, and the notes that explain them."""

from collections import defaultdict
from itertools import count, product
from string import ascii_lowercase

from seerdb.core.errors import first_few
from seerdb.reports.pivot.build import Pivot
from seerdb.reports.pivot.comparisons import BETTER, WORSE, arrow
from seerdb.reports.pivot.grid import Cell
from seerdb.reports.pivot.labels import natural_key
from seerdb.reports.statistics import ALPHA


class Signs:
    """A letter, in reading order, for the caveats that the same cells have. Those of every number need only a note."""

    def __init__(self, cells: list[Cell]) -> None:
        numbers = [cell for cell in cells if cell.value is not None]
        self._notes: dict[frozenset[Cell], list[str]] = defaultdict(list)
        for caveat in dict.fromkeys(caveat for cell in numbers for caveat in cell.caveats):
            self._notes[frozenset(cell for cell in numbers if caveat in cell.caveats)].append(caveat.note)
        self._general = self._notes.pop(frozenset(numbers), [])
        letters = ("".join(word) for size in count(1) for word in product(ascii_lowercase, repeat=size))
        self._letters = {marked: next(letters) for marked in self._notes}

    def of(self, cell: Cell) -> str:
        sign = "" if cell.sign_is_in_note else arrow(cell)
        return sign + ",".join(letter for marked, letter in self._letters.items() if cell in marked)

    def notes(self) -> list[str]:
        general = [f"All cells: {note[0].lower()}{note[1:]}" for note in self._general]
        return general + [f"({letter}) {' '.join(self._notes[marked])}" for marked, letter in self._letters.items()]


def about_numbers(pivot: Pivot) -> list[str]:
    grid = pivot.grid
    order = grid.values("dataset") if "dataset" in grid.axes else sorted(pivot.sizes, key=natural_key)
    sizes = [f"{pivot.sizes[each]:,} ({pivot.printed('dataset', each)})" for each in order if each in pivot.sizes]
    policies = sorted({grid.value("policy", score) for score in grid.shown()})
    whose = f" of {pivot.printed('policy', policies[0])}" if "policy" not in grid.axes and len(policies) == 1 else ""
    unit = f"{',' if whose else ''} in percent" if pivot.is_percent else ""
    notes = [f"{pivot.subject}{whose}{unit}" + (f"; n = {', '.join(sizes)}." if sizes else ".")]
    if pivot.metrics:
        listed = (f"{pivot.printed('dataset', each)}: {pivot.metrics[each]}" for each in order if each in pivot.metrics)
        notes.append(f"The score of {'; of '.join(listed)}.")
    if grid.mean:
        notes.append("A mean weights the datasets equally.")
    if any(score.faults["unparsed"] or score.faults["refused"] for score in grid.shown()):
        notes.append("A reply that gives no answer counts as wrong.")
    return notes + _unseen_differences(pivot) + pivot.grading


def _unseen_differences(pivot: Pivot) -> list[str]:
    """Or a reader would take a row's cells for one model's, or one method's."""
    grid, notes = pivot.grid, []
    for name in () if "run" in grid.axes else ("model", "dataset", "method"):
        values = sorted({grid.value(name, score) for score in grid.shown()}, key=natural_key)
        if name not in grid.axes and len(values) > 1 and not _follows_from_a_field(pivot, name):
            notes.append(f"The cells differ in {name}: {first_few((pivot.printed(name, each) for each in values), 4)}.")
    return notes


def _follows_from_a_field(pivot: Pivot, name: str) -> bool:
    """A display name, a tag or a policy can stand for it."""
    grid = pivot.grid
    for axis in (axis for axis in grid.axes if axis not in ("model", "dataset", "method")):
        pairs = {(grid.value(axis, score), grid.value(name, score)) for score in grid.shown()}
        if len(pairs) == len(dict(pairs)):
            return True
    return False


def about_tests(pivot: Pivot) -> list[str]:
    if not pivot.baseline:
        return []
    field, cells = pivot.baseline.field, pivot.grid.cells.values()
    against = pivot.printed(field, pivot.baseline.value)
    against = f"{pivot.heading(field)} {against}" if "." in field and against == pivot.baseline.value else against
    tests = sum(cell.p_holm is not None for cell in cells)
    if not tests:
        return [f"No cell could be tested against {against}."]
    how = f"paired test, clustered by image, p < {ALPHA} after Holm's correction for {tests} comparison{'s' * (tests > 1)}"
    return [
        f"{BETTER}/{WORSE}: better/worse than {against} ({how}{'; means are not tested' if pivot.grid.mean else ''})."
    ]


def about_looks(cells: list[Cell]) -> list[str]:
    notes = ["Bold: best on its dataset."] if any(cell.is_best for cell in cells) else []
    if any(cell.status == "missing" for cell in cells):
        is_mixed = any(cell.reason.startswith("its cells differ") for cell in cells)
        notes.append(f"A dash: no result{', or a mean that would mix methods or policies' if is_mixed else ''}.")
    return notes
