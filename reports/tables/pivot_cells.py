"""The main table's cells: their comparisons, means, ranks and caveats."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.reports.context import Context
from seerdb.reports.statistics import ALPHA, holm_adjusted
from seerdb.reports.tables.benchmarks import BUILT_IN, grader_notes, wording_notes
from seerdb.reports.tables.pivot_layout import Caveat, Cell, Fields, Grid, Key, PivotSpec, bare
from seerdb.reports.tables.scores import TIE, Score, ScoreSource, chosen_metric, outsiders
from seerdb.store.plugin_sql import oracle_note

# What the runs behind a table's cells oblige it to say.

# Short enough for a caption. Any other mark speaks for itself.
_MEANINGS = {
    "incomplete": "over its answered samples, and not ranked",
    "oracle": "the boxes are the dataset's annotations",
    "detector": "it found the boxes, and not the model",
    "leak": "they are also in the data that its settings were chosen on",
    "no valid pair": "every policy kept the Full answer",
    "bad scores": "some are no log-probabilities",
    "low option mass": "the model would mostly have said none of the options",
}
_REASONS = "SELECT run, reasons FROM _benchmark_caveats WHERE {chosen}"
_REPEATS = "SELECT run, repeats FROM _run_settings WHERE {chosen} AND repeats > 1"
_VOTE = "majority"


def add_caveats(grid: Grid, source: ScoreSource) -> None:
    context = source.context
    of_run = defaultdict(list)
    for run, marks in context.marks.items():
        for kind, text in sorted(marks):
            meaning = f": {_MEANINGS[kind]}" if kind in _MEANINGS else ""
            of_run[run].append(Caveat(text, f"{text[0].upper()}{text[1:]}{meaning}."))
    of_benchmarks = source.rows(_REASONS.format(chosen=context.chosen())) if source.benchmarks else []
    reasons = {row["run"]: row["reasons"] for row in of_benchmarks}
    outside = outsiders({score: grid.value("dataset", score) for score in grid.shown()}, context, "policy" in grid.axes)
    repeats = {row["run"]: row["repeats"] for row in source.rows(_REPEATS.format(chosen=context.chosen()))}
    of_policy = {
        plugin.name: Caveat("may be an oracle", reads)
        for plugin in context.plugins
        if plugin.kind == "policy" and not plugin.problem and (reads := oracle_note(context.connection, plugin))
    }
    for cell in grid.cells.values():
        if (score := cell.score) and cell.value is not None:
            cell.caveats += of_run[score.run]
            if score.run in reasons and (why := _why_not_official(score, source, reasons[score.run])):
                title = source.benchmarks[score.run]["benchmark"]
                cell.caveats.append(Caveat("not official", f"Not the official score of {title}: {why}."))
            if score in outside:
                cell.caveats.append(Caveat("not ranked", f"Not ranked against {outside[score]}.", is_unranked=True))
            if score.policy in of_policy:
                cell.caveats.append(of_policy[score.policy])
            if score.run in repeats:
                mark = f"{'vote' if score.policy == _VOTE else 'first'} of {repeats[score.run]} repeats"
                cell.caveats.append(Caveat(mark, f"The {mark}, not their mean."))


def _why_not_official(score: Score, source: ScoreSource, reasons: str) -> str:
    benchmark = source.benchmarks[score.run]
    is_its_metric = source.metric is None or (
        source.metric == "accuracy" and benchmark["is_plain"] and not benchmark["control"]
    )
    if not is_its_metric:
        return f"the metric is {'plain ' if source.metric == 'accuracy' else ''}{source.metric}"
    return reasons if score.is_final else "the policy is not the one that counts"


# Testing each cell against its baseline.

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


def compare(grid: Grid, baseline: Baseline, source: ScoreSource) -> None:
    """Gives the cells their gains and tests. All of the table's tests are one family for Holm's correction."""
    cells = [
        (cell, _partner(grid, key, cell.score, baseline), cell.score)
        for key, cell in grid.cells.items()
        if cell.score and cell.value is not None and grid.value(baseline.field, cell.score) != baseline.value
    ]
    source.measure({other for _, other, _ in cells if other})
    paired: list[tuple[Cell, Score, Score]] = []
    for cell, other, score in cells:
        if not other or other.value is None:
            cell.caveats.append(_ALONE)
        elif other.run != score.run and _way(other, grid) != _way(score, grid):
            cell.caveats.append(_UNLIKE)
        else:
            paired.append((cell, other, score))
    plain = [(other, score) for _, other, score in paired if not score.measure]
    changes = dict(zip(plain, source.changes(plain), strict=True))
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
        decimals, sign, cell.sign_is_in_note = 3 if source.context.metrics else 1, arrow(cell), True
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


# The means over datasets, and the best cells.


def _note_other_samples(grid: Grid) -> dict[str, int]:
    """A caveat for the cells that do not rest on the most samples that any run on their dataset has. Gives that n, by dataset."""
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


def _find_best(grid: Grid) -> None:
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


# From the chosen runs to a main table's cells.


@dataclass(frozen=True)
class Pivot:
    grid: Grid
    baseline: Baseline | None
    sizes: dict[str, int]  # the usual n of each dataset
    names: Mapping[str, str]
    grading: list[str]  # notes on how its runs were asked and graded
    sql: str
    metrics: dict[str, str]  # by dataset, what its cells are. Empty where all are plain accuracy
    is_percent: bool

    @property
    def subject(self) -> str:
        return "Score" if self.metrics else "Accuracy"

    def printed(self, field: str, value: str) -> str:
        """A name may be given for the value as it is shown or as it is stored, and for one field's only."""
        grid = self.grid
        stored = {grid.fields.whole(field, s.run, s.policy) for s in grid.shown() if grid.value(field, s) == value}
        keys = [prefix + text for prefix in (f"{field}=", f"{bare(field)}=", "") for text in (value, *sorted(stored))]
        return next((self.names[key] for key in keys if key in self.names), value)

    def heading(self, field: str) -> str:
        return self.names.get(field) or self.names.get(bare(field)) or bare(field)


def build_pivot(context: Context, spec: PivotSpec) -> Pivot:
    if not context.runs:
        raise InputError("There are no runs to report yet. Start one with `seerdb run`.")
    source = ScoreSource(context, chosen_metric(context, spec.metric))
    grid = Grid(spec, Fields(context.runs), source)
    baseline = find_baseline(spec.baseline, grid) if spec.baseline else None
    add_caveats(grid, source)
    sizes = _note_other_samples(grid)
    if baseline:
        compare(grid, baseline, source)
    if spec.mean:
        add_means(grid)
    _find_best(grid)
    narrow, shown = copy(context), {score.run for score in grid.shown()}
    narrow.runs = [run for run in context.runs if run.run in shown]
    is_told = {"setting.answer", "setting.grader"} & set(grid.axes)
    grading = (wording_notes(narrow) if source.benchmarks else []) + ([] if is_told else grader_notes(narrow))
    metrics = {grid.value("dataset", score): _described(score, source) for score in grid.shown()}
    metrics = {} if set(metrics.values()) == {"accuracy"} and not context.metrics else metrics
    return Pivot(grid, baseline, sizes, spec.names, grading, source.sql, metrics, not context.metrics)


def _described(score: Score, source: ScoreSource) -> str:
    metric = score.metric if source.context.metrics else BUILT_IN[score.metric]
    if source.metric or not (benchmark := source.benchmarks.get(score.run)):
        return metric
    rules = [f"the mean over {field} of" for field in benchmark["mean_over"]]
    left_out = [f"without {field} {', '.join(values)}" for field, values in benchmark["leave_out"]]
    return " ".join(filter(None, [*rules, benchmark["control"], metric, *left_out]))
