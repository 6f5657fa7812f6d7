"""Testing each cell against its baseline."""

from dataclasses import dataclass

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.reports.pivot.fields import bare
from seerdb.reports.pivot.grid import Caveat, Cell, Grid, Key
from seerdb.reports.pivot.scores import Reader, Score
from seerdb.reports.statistics import ALPHA, holm_adjusted

BETTER, WORSE = "↑", "↓"
_ALONE = Caveat("not tested", "Not tested: there is no baseline with a score beside it.", is_of_its_test=True)
_UNPAIRED = Caveat("not tested", "Not tested: it shares fewer than two images with its baseline.", is_of_its_test=True)
_UNLIKE = Caveat("not tested", "Not tested: its baseline is scored in another way.", is_of_its_test=True)
_UNTESTABLE = Caveat(
    "not tested", "Not tested: no common image moves its difference from its baseline.", is_of_its_test=True
)


@dataclass(frozen=True)
class Baseline:
    field: str
    value: str


def find_baseline(given: str, grid: Grid) -> Baseline:
    """A policy need not be in the table, since each run has its own."""
    shown = grid.shown()
    runs = {score.run for score in shown}
    offered = dict.fromkeys(grid.axes, shown) | {"policy": [score for score in grid.scores if score.run in runs]}
    found = [Baseline(name, value) for name, own in offered.items() for value in grid.called(given, name, own)]
    if not found and "=" in given:
        typed, _, value = given.partition("=")
        if (name := grid.fields.find(typed)) not in offered:
            raise InputError(f"The baseline's field, {name}, is not in the table. Add it to the rows or columns.")
        if not (found := [Baseline(name, each) for each in grid.called(value.strip(), name, offered[name])]):
            raise unknown(f"baseline {bare(name)}", value, {grid.value(name, score) for score in offered[name]})
    if not found:
        raise unknown("baseline", given, {grid.value(name, score) for name, own in offered.items() for score in own})
    if len(found) > 1:
        choices = first_few((f"{each.field}={each.value}" for each in found), 6)
        raise InputError(f"The baseline '{given}' can mean several things. Write one of {choices}.")
    return found[0]


def compare(grid: Grid, baseline: Baseline, reader: Reader) -> None:
    """Gives the cells their gains and tests. All of the table's tests are one family for Holm's correction."""
    cells = [
        (cell, _partner(grid, key, cell.score, baseline), cell.score)
        for key, cell in grid.cells.items()
        if cell.score and cell.value is not None and grid.value(baseline.field, cell.score) != baseline.value
    ]
    reader.measure({other for _, other, _ in cells if other})
    paired: list[tuple[Cell, Score, Score]] = []
    for cell, other, score in cells:
        if not other or other.value is None:
            cell.caveats.append(_ALONE)
        elif other.run != score.run and _way(other, grid) != _way(score, grid):
            cell.caveats.append(_UNLIKE)
        else:
            paired.append((cell, other, score))
    plain = [(other, score) for _, other, score in paired if not score.measure]
    changes = dict(zip(plain, reader.changes(plain), strict=True))
    partly = []
    for cell, other, score in paired:
        found = score.measure.against(other.measure) if score.measure and other.measure else changes[other, score]
        if not found:
            cell.caveats.append(_UNPAIRED if not score.measure or not score.measure.function else _UNTESTABLE)
            continue
        cell.test, cell.gain, cell.paired = found.test, found.gain, found.n
        cell.paired_value, cell.baseline_value = found.value, found.baseline_value
        cell.baselines = [each for each in grid.cells.values() if each.score is other and other.run != score.run]
        if found.n < max(len(each.measure.samples) if each.measure else each.answered for each in (score, other)):
            partly.append((cell, found))
    tested = [(cell, cell.test.p) for cell, _, _ in paired if cell.test and cell.test.p is not None]
    for (cell, _), adjusted in zip(tested, holm_adjusted([p for _, p in tested]), strict=True):
        cell.p_holm = adjusted
    for cell, found in partly:
        # Its sign stands here, beside the two scores that it is about: the cells show others.
        decimals, sign, cell.sign_is_in_note = 3 if reader.context.metrics else 1, arrow(cell), True
        scores = f"{found.value:.{decimals}f}{sign} against {found.baseline_value:.{decimals}f}"
        note = f"Tested on the {found.n:,} samples that it and its baseline both answered: {scores}."
        cell.caveats.append(Caveat(f"tested on {found.n:,} common samples", note, is_of_its_test=True))


def _way(score: Score, grid: Grid) -> tuple[str, bool, bool]:
    return score.metric, score.measure is None, score.lacks_control and "policy" not in grid.axes


def is_significant(cell: Cell) -> bool | None:
    return None if cell.p_holm is None else cell.p_holm < ALPHA


def arrow(cell: Cell) -> str:
    return (BETTER if (cell.gain or 0) > 0 else WORSE) if is_significant(cell) else ""


def _partner(grid: Grid, key: Key, score: Score, baseline: Baseline) -> Score | None:
    if baseline.field in grid.axes and (beside := grid.at(grid.changed(key, baseline.field, baseline.value)).score):
        return beside
    if baseline.field == "policy":
        return next((each for each in grid.scores if (each.run, each.policy) == (score.run, baseline.value)), None)
    return None
