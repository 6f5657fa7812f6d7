"""The means over datasets, and the best cells."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from seerdb.reports.pivot.grid import Caveat, Cell, Grid
from seerdb.reports.pivot.scores import TIE


def mark_other_samples(grid: Grid) -> dict[str, int]:
    """Marks the cells that do not rest on the most samples that any run on their dataset has. Gives that n, by dataset."""
    usual = {}
    for dataset, cells in _by_dataset(grid).items():
        by_run = {cell.score.run: (cell.score.n, cell.score.samples) for cell in cells if cell.score}
        votes = Counter(by_run.values())
        common = max(votes, key=lambda samples: (samples[0], votes[samples], samples))
        usual[dataset] = common[0]
        for cell in cells:
            if cell.score and (cell.score.n, cell.score.samples) != common:
                mark = f"other samples (n = {cell.score.n:,})"
                cell.caveats.append(Caveat(mark, f"On {mark}, so not ranked.", is_unranked=True))
    return usual


def add_means(grid: Grid) -> None:
    """One for each combination of the other fields, always over all of the table's datasets."""
    if "dataset" not in grid.axes or len(datasets := grid.values("dataset")) < 2:
        return
    label = grid.add_mean_label()
    for key in dict.fromkeys(grid.changed(key, "dataset", label) for key in grid.cells):
        grid.cells[key] = _mean(grid, {each: grid.at(grid.changed(key, "dataset", each)) for each in datasets})


def _mean(grid: Grid, by_dataset: dict[str, Cell]) -> Cell:
    members = list(by_dataset.values())
    for status in ("missing", "unfinished"):
        if lacking := [dataset for dataset, cell in by_dataset.items() if cell.status == status and cell.value is None]:
            return Cell(None, status, f"no result on {', '.join(lacking)}", members=members)
    # One benchmark's final answer may be its circular control's, and another's the direct one.
    are_final = "policy" not in grid.axes and all(cell.score and cell.score.is_final for cell in members)
    for name in ("method",) if are_final else ("method", "policy"):
        if len({grid.value(name, cell.score) for cell in members if cell.score}) > 1:
            return Cell(None, "missing", f"its cells differ in {name}", members=members)
    status = "done" if all(cell.status == "done" for cell in members) else "unfinished"
    mean = Cell(None, status, "", _average([cell.value for cell in members]), members)
    if (gain := _average([cell.gain for cell in members])) is not None:
        mean.gain, mean.paired = gain, sum(cell.paired or 0 for cell in members)
        mean.paired_value = _average([cell.paired_value for cell in members])
        mean.baseline_value = _average([cell.baseline_value for cell in members])
    mean.baselines = [each for cell in members for each in cell.baselines]
    mean.caveats = list(dict.fromkeys(each for cell in members for each in cell.caveats if not each.is_of_its_test))
    return mean


def _average(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return math.fsum(known) / len(known) if len(known) == len(values) else None


def mark_best(grid: Grid) -> None:
    """Among the finished cells on the same samples of one dataset, and among the means. One alone is not best."""
    means = [cell for cell in grid.cells.values() if cell.members]
    for cells in (*_by_dataset(grid).values(), means):
        ranked = {
            cell: cell.value
            for cell in cells
            if cell.value is not None and cell.status == "done" and not any(each.is_unranked for each in cell.caveats)
        }
        if len(ranked) > 1:
            highest = max(ranked.values())
            for cell, value in ranked.items():
                cell.is_best = value >= highest - TIE


def _by_dataset(grid: Grid) -> dict[str, list[Cell]]:
    found = defaultdict(list)
    for cell in grid.cells.values():
        if cell.score and cell.score.n:
            found[grid.value("dataset", cell.score)].append(cell)
    return found
