"""Testing the main table's cells, and its means, against their baselines."""

from dataclasses import dataclass, replace

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.tags import assigned
from seerdb.reports.statistics import ALPHA, holm_adjusted
from seerdb.reports.tables.measures import Compared
from seerdb.reports.tables.pivot_averages import Averages
from seerdb.reports.tables.pivot_layout import Caveat, Cell, Grid, Key, bare
from seerdb.reports.tables.scores import Score, ScoreSource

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
    model = given.removeprefix("model=").partition(" (quoted")[0]
    is_quoted = any(model == quote.model for quote in grid.quotes)
    if not found and "=" in given:
        [(typed, value)] = assigned("--baseline", [given], "FIELD=VALUE").items()
        if (name := grid.fields.find(typed)) not in offered:
            raise InputError(f"The baseline's field, {name}, is not in the table. Add it to the rows or columns.")
        if (
            not (found := [Baseline(name, each) for each in grid.called(value.strip(), name, offered[name])])
            and not is_quoted
        ):
            raise unknown(f"baseline {bare(name)}", value, {grid.value(name, score) for score in offered[name]})
    if not found and is_quoted:
        raise InputError(f"'{model}' is only quoted, and a test needs its answers. Run it, or load its logs.")
    if not found:
        raise unknown("baseline", given, {grid.value(name, score) for name, own in offered.items() for score in own})
    if len(found) > 1:
        choices = first_few((f"{each.field}={each.value}" for each in found), 6)
        raise InputError(f"The baseline '{given}' can mean several things. Write one of {choices}.")
    if found[0].field == "metric":
        raise InputError("A score cannot be tested against one in another metric. Choose another baseline.")
    return found[0]


def find_partners(grid: Grid, baseline: Baseline, source: ScoreSource) -> None:
    """Gives each cell what it is tested `against`, or the reason why it is not."""
    cells = [
        (cell, cell.score, _partner(grid, key, cell, baseline))
        for key, cell in grid.cells.items()
        if cell.score and cell.value is not None and grid.value(baseline.field, cell.score) != baseline.value
    ]
    source.measure({other for _, _, others in cells for other in others.values()})
    for cell, score, others in cells:
        other = next(iter(others.values()), None)
        if not other or any(each.value is None for each in others.values()):
            cell.caveats.append(_ALONE)
        elif (other.run != score.run or score.metric != other.metric) and not score.is_scored_like(
            other, by_policy="policy" in grid.axes
        ):
            cell.caveats.append(_UNLIKE)
        else:
            cell.against = others
            cell.baselines = [each for each in grid.cells.values() if each.score is other and other.run != score.run]


def compare_cells(grid: Grid, source: ScoreSource, averages: Averages) -> dict[Cell, Compared]:
    """Gives the cells of runs their gains and tests. Returns those that rest on only some of either side's samples."""
    cells, partly = [cell for cell in grid.cells.values() if cell.against], {}
    single = {c: (*c.against.values(), *c.scores) for c in cells if len(c.against) == len(c.seeds) == 1}
    of_single = dict(zip(single, source.compared([(pair[0], pair[1]) for pair in single.values()]), strict=True))
    for cell in cells:
        scores = [*cell.scores, *cell.against.values()]
        if not (found := of_single[cell] if cell in single else averages.compared([cell.against], [cell.seeds])):
            usual = _UNTESTABLE if source.context.metrics else _UNPAIRED
            cell.caveats.append(replace(usual, note=f"Not tested: {source.untested}.") if source.untested else usual)
            continue
        _set_test(cell, found)
        if found.n < max(len(each.measure.samples) if each.measure else each.answered for each in scores):
            partly[cell] = found
    return partly


def compare_means(grid: Grid, averages: Averages, partly: dict[Cell, Compared]) -> None:
    """A mean is tested where all of its cells are."""
    for mean in (cell for cell in grid.cells.values() if cell.members and cell.value is not None):
        cells = mean.members
        if all(c.test for c in cells) and (
            found := averages.compared([c.against for c in cells], [c.seeds for c in cells])
        ):
            _set_test(mean, found)
            if any(cell in partly for cell in cells):
                partly[mean] = found
        elif any(cell.against or _ALONE in cell.caveats or _UNLIKE in cell.caveats for cell in cells):
            mean.caveats.append(next((c for cell in cells for c in cell.caveats if c.text == _ALONE.text), _UNTESTABLE))


def _set_test(cell: Cell, found: Compared) -> None:
    cell.test, cell.gain, cell.paired = found.test, found.gain, found.n
    cell.paired_value, cell.baseline_value = found.value, found.baseline_value


def correct_for_comparisons(grid: Grid) -> None:
    """All of the table's tests, those of the means too, are one family for Holm's correction."""
    tested = [(cell, cell.test.p) for cell in grid.cells.values() if cell.test and cell.test.p is not None]
    for (cell, _), adjusted in zip(tested, holm_adjusted([p for _, p in tested]), strict=True):
        cell.p_holm = adjusted


def note_common_samples(cell: Cell, found: Compared, decimals: int) -> None:
    """Its sign stands in the note, beside the two scores that it is about: the cells show others."""
    cell.sign_is_in_note = True
    scores = f"{found.value:.{decimals}f}{arrow(cell)} against {found.baseline_value:.{decimals}f}"
    note = f"Tested on the {found.n:,} samples that it and its baseline both answered: {scores}."
    cell.caveats.append(Caveat(f"tested on {found.n:,} common samples", note, is_of_its_test=True))


def is_significant(cell: Cell) -> bool | None:
    return None if cell.p_holm is None else cell.p_holm < ALPHA


def arrow(cell: Cell) -> str:
    return (BETTER if merit_of(cell, cell.gain or 0) > 0 else WORSE) if is_significant(cell) else ""


def merit_of(cell: Cell, value: float) -> float:
    """Higher is better."""
    return -value if any(score.is_lower_better for score in cell.scores) else value


def _partner(grid: Grid, key: Key, cell: Cell, baseline: Baseline) -> dict[str, Score]:
    if baseline.field in grid.axes and (beside := grid.at(grid.changed(key, baseline.field, baseline.value)).seeds):
        return beside
    of_policy = {each.run: each for each in grid.scores if (baseline.field, each.policy) == ("policy", baseline.value)}
    has_it = all(score.run in of_policy for score in cell.scores)
    return {seed: of_policy[score.run] for seed, score in cell.seeds.items()} if has_it else {}
