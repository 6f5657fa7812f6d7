"""The main table's cells: their means, ranks and caveats."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import stdev

from seerdb.core.errors import first_few
from seerdb.reports.averages import seed_means
from seerdb.reports.context import Context
from seerdb.reports.statistics import Estimate
from seerdb.reports.tables import pairing
from seerdb.reports.tables.benchmarks import BUILT_IN, described_metric, grader_notes, wording_notes
from seerdb.reports.tables.marks import Mark, over_all_samples
from seerdb.reports.tables.pivot_averages import Averages
from seerdb.reports.tables.pivot_layout import Caveat, Cell, Grid, Key, bare
from seerdb.reports.tables.pivot_references import add_guesses, add_quotes
from seerdb.reports.tables.pivot_source import score_source
from seerdb.reports.tables.pivot_tests import (
    Baseline,
    compare_cells,
    compare_means,
    correct_for_comparisons,
    find_baseline,
    find_partners,
    merit_of,
    note_common_samples,
)
from seerdb.reports.tables.scores import TIE, Score, ScoreSource, aggregated_otherwise, outsiders
from seerdb.store.plugins import oracle_note
from seerdb.store.sample_labels import EXCLUDED

# What the runs behind a table's cells oblige it to say.

_REASONS = "SELECT run, reasons FROM _benchmark_caveats WHERE {chosen}"
_REPEATS = "SELECT run, repeats FROM _run_settings WHERE {chosen} AND repeats > 1"
_VOTE = "majority"


def add_caveats(grid: Grid, source: ScoreSource) -> None:
    context = source.context
    of_benchmarks = context.rows(_REASONS.format(chosen=context.chosen())) if source.benchmarks else []
    reasons = {row["run"]: row["reasons"] for row in of_benchmarks}
    outside = outsiders({score: grid.value("dataset", score) for score in grid.shown()}, context, "policy" in grid.axes)
    repeats = {row["run"]: row["repeats"] for row in context.rows(_REPEATS.format(chosen=context.chosen()))}
    tools = {row["run"]: row for row in context.rows(f"FROM _tool_gradings WHERE {context.chosen()}")}
    of_policy = {
        plugin.name: Caveat("may be an oracle", reads)
        for plugin in context.plugins
        if plugin.kind == "policy" and not plugin.problem and (reads := oracle_note(context.connection, plugin))
    }
    for cell in (cell for cell in grid.cells.values() if cell.value is not None):
        for score in cell.scores:
            cell.caveats += [Caveat(mark.text, mark.short_note) for mark in sorted(score_marks(score, context))]
            is_theirs = score.policy == tools.get(score.run, {}).get("policy")
            if score.run in tools:
                cell.caveats.append(_graded_by(tools[score.run]["tool"] if is_theirs else "seerdb", score))
            is_told = (
                context.has_mark(score.run, "loaded") and not source.metric
            )  # by that mark, once for all benchmarks
            if score.run in reasons and not is_told and (why := _why_not_official(score, source, reasons[score.run])):
                title = source.benchmarks[score.run]["benchmark"]
                cell.caveats.append(Caveat("not official", f"Not the official score of {title}: {why}."))
            if score in outside:
                cell.caveats.append(Caveat("not ranked", f"Not ranked against {outside[score]}.", is_unranked=True))
            if score.policy in of_policy:
                cell.caveats.append(of_policy[score.policy])
            if score.run in repeats and not is_theirs:
                text = f"{'vote' if score.policy == _VOTE else 'first'} of {repeats[score.run]} repeats"
                cell.caveats.append(Caveat(text, f"The {text}, not their mean."))
        cell.caveats = list(dict.fromkeys(cell.caveats))


def score_marks(score: Score, context: Context) -> list[Mark]:
    """Its run's, but no sample can be taken out of a tool's own figure."""
    marks = context.marks_of(score.run)
    return marks if score.published is None else over_all_samples(marks)


def _graded_by(tool: str, score: Score) -> Caveat:
    whole = "" if score.published is None else ", whose own figure it is, with no interval"
    return Caveat(f"graded by {tool}", f"Graded by {tool}{whole}.")


def _note_seeds(grid: Grid) -> int:
    """A caveat for the cells with an unusual number of runs, or whose runs differ in more. Gives the usual number."""
    cells = [cell for cell in grid.cells.values() if len(cell.seeds) > 1]
    counts = Counter(len(cell.seeds) for cell in cells)
    usual = max(counts, key=lambda count: (counts[count], count), default=1)
    for cell in cells:
        if len(cell.seeds) != usual:
            cell.caveats.append(Caveat(f"over {len(cell.seeds)} runs", f"Over {len(cell.seeds)} runs."))
        differing = [name for name in grid.differing(cell.scores) if name.startswith("setting.") or name == "model"]
        if more := [
            bare(name)
            for name in differing
            if bare(name).rpartition(".")[2] != bare(grid.over or "").rpartition(".")[2]
        ]:
            text = f"runs also differ in {first_few(more)}"
            cell.caveats.append(Caveat(text, f"Its {text}."))
    return usual


def _why_not_official(score: Score, source: ScoreSource, reasons: str) -> str:
    benchmark = source.benchmarks[score.run]
    is_its_metric = source.metric is None or (
        source.metric == "accuracy" and benchmark["is_plain"] and not benchmark["control"]
    )
    if not is_its_metric:
        return f"the metric is {'plain ' if source.metric == 'accuracy' else ''}{source.metric}"
    if not score.is_final:
        return "the policy is not the one that counts"
    has_fewer = score.published is None and source.context.has_mark(score.run, EXCLUDED)
    return "; ".join(filter(None, [reasons, "some samples are excluded" if has_fewer else ""]))


# The means over datasets, and the best cells.


def _note_other_samples(grid: Grid, context: Context) -> dict[str, int]:
    """A caveat for the cells that do not rest on the most samples that any run on their dataset has. Gives that n, by dataset."""
    usual = {}
    apart = aggregated_otherwise({score: grid.value("dataset", score) for score in grid.shown()}, context)
    for dataset, cells in _by_dataset(grid).items():
        by_run = {
            (cell.score.run, (cell.score.n, cell.score.samples))
            for cell in cells
            if cell.score and cell.score not in apart
        }
        votes = Counter(samples for _, samples in by_run)
        common = max(votes, key=lambda samples: (samples[0], votes[samples], samples))
        usual[dataset] = common[0]
        for cell in cells:
            if cell.score and (cell.score.n, cell.score.samples) != common:
                text = f"other samples (n = {cell.score.n:,})"
                cell.caveats.append(Caveat(text, f"On {text}, so not ranked.", is_unranked=True))
    return usual


def _add_means(grid: Grid) -> None:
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
    by_seed = seed_means([{seed: score.value or 0 for seed, score in cell.seeds.items()} for cell in members])
    mean.sd = stdev(by_seed) if len(by_seed) > 1 else None
    mean.baselines = [each for cell in members for each in cell.baselines]
    mean.caveats = list(dict.fromkeys(each for cell in members for each in cell.caveats if not each.is_of_its_test))
    if mean.sd is None and any(cell.sd is not None for cell in members):
        mean.caveats.append(Caveat("no sd", f"No sd: its datasets differ in {bare(grid.over or '')}."))
    return mean


def _average(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return math.fsum(known) / len(known) if len(known) == len(values) else None


def _find_best(grid: Grid) -> None:
    """Among the finished cells on the same samples of one dataset, and among the means. One alone is not best."""
    contests = defaultdict[tuple[object, ...], dict[Cell, float]](dict)
    for key, cell in grid.cells.items():
        is_ranked = cell.scores and cell.status == "done" and not any(each.is_unranked for each in cell.caveats)
        if is_ranked and cell.value is not None:
            contests[_contest(grid, key, cell)][cell] = merit_of(cell, cell.value)
    for ranked in (each for each in contests.values() if len(each) > 1):
        highest = max(ranked.values())
        for cell, merit in ranked.items():
            cell.is_best = merit >= highest - TIE


def _contest(grid: Grid, key: Key, cell: Cell) -> tuple[object, ...]:
    """Equal for the cells that compete. Several ways to judge a run's answers compete only with each other."""
    dataset = None if cell.members else grid.value("dataset", cell.scores[0])
    rest = grid.changed(key, grid.rivalry, "") if grid.rivalry else ()
    return dataset, cell.scores[0].fields.get("metric"), rest


def _by_dataset(grid: Grid) -> dict[str, list[Cell]]:
    found = defaultdict(list)
    for cell in grid.cells.values():
        if cell.score and cell.score.n:
            found[grid.value("dataset", cell.score)].append(cell)
    return found


# From the chosen runs to a main table's cells.


@dataclass(frozen=True)
class Pivot:
    """All that the main table shows, in either of its forms."""

    grid: Grid
    baseline: Baseline | None
    sizes: dict[str, int]  # the usual n of each dataset
    names: Mapping[str, str]
    grading: list[str]  # notes on its datasets, and on how its runs were asked and graded
    metrics: dict[str, str]  # by dataset, what its cells are. Empty where all are plain accuracy
    is_percent: bool
    runs_per_cell: int  # as most means over seeds have
    averages: Averages
    source: ScoreSource
    left_out: list[str]  # chosen runs that have none of its scores

    def interval(self, cell: Cell) -> Estimate | None:
        if cell.value is None or not cell.scores:
            return None
        if len(cell.scores) == 1:
            return cell.scores[0].interval
        return self.averages.interval([each.seeds for each in cell.members or [cell]])

    @property
    def subject(self) -> str:
        return "Score" if self.metrics or self.source.fields else "Accuracy"

    def printed(self, field: str, value: str) -> str:
        """A name may be given for the value as it is shown or as it is stored, and for one field's only."""
        grid = self.grid
        stored = {grid.fields.whole(field, s.run, s.policy) for s in grid.shown() if grid.value(field, s) == value}
        keys = [prefix + text for prefix in (f"{field}=", f"{bare(field)}=", "") for text in (value, *sorted(stored))]
        return next((self.names[key] for key in keys if key in self.names), value)

    def heading(self, field: str) -> str:
        return self.names.get(field) or self.names.get(bare(field)) or bare(field)


def build_pivot(context: Context) -> Pivot:
    choices, source = context.choices, score_source(context)
    grid = Grid(source)
    baseline = find_baseline(given, grid) if (given := choices.read("baseline")) else None
    add_caveats(grid, source)
    sizes, runs_per_cell, names = _note_other_samples(grid, context), _note_seeds(grid), choices.read("names", {})
    if baseline:
        find_partners(grid, baseline, source)
    averages = source.averages or Averages(
        source, [*grid.shown(), *(s for cell in grid.cells.values() for s in cell.against.values())]
    )
    partly = compare_cells(grid, source, averages)
    add_quotes(grid, source, names)
    if choices.read("chance"):
        add_guesses(grid, source)
    if choices.read("mean", True):
        _add_means(grid)
    compare_means(grid, averages, partly)
    correct_for_comparisons(grid)
    for cell, found in partly.items():
        note_common_samples(cell, found, decimals=3 if context.metrics else 1)
    _find_best(grid)
    left_out = [run.run for run in context.runs if run not in source.context.runs]
    about = _about_datasets(grid, context) + _grading(grid, source), _metrics(grid, source, names), not context.metrics
    return Pivot(grid, baseline, sizes, names, *about, runs_per_cell, averages, source, left_out)


def _about_datasets(grid: Grid, context: Context) -> list[str]:
    """Which are one under two names; and what differs in those that are tested together, or ask the same questions."""
    run_on = {context.facts(score.run).dataset: score.run for score in grid.shown()}
    shown = context.with_runs(map(context.facts, run_on.values()))
    notes = [
        f"{name} has the same samples as {first}"
        + ("." if name in grid.fields.twins else ", and stands apart since a cell would have a run on each.")
        for name, first in pairing.first_names(shown).items()
        if name != first
    ]
    alike = [(run_on[first], run_on[name]) for name, first in pairing.first_names(shown, "questions").items()]
    tested = [
        (other.run, cell.score.run) for cell in grid.cells.values() for other in cell.against.values() if cell.score
    ]
    return notes + pairing.unpaired_notes(context, [*tested, *alike])


def _grading(grid: Grid, source: ScoreSource) -> list[str]:
    runs = {score.run for score in grid.shown()}
    shown = source.context.with_runs(run for run in source.context.runs if run.run in runs)
    notes = wording_notes(shown) if source.benchmarks else []
    return notes if {"setting.answer", "setting.grader"} & set(grid.axes) else notes + grader_notes(shown)


def metric_in_words(score: Score, source: ScoreSource) -> str:
    metric = score.metric if source.context.metrics else BUILT_IN.get(score.metric, score.metric)
    if source.metric or score.run not in source.benchmarks or score.published is not None:
        return metric
    return described_metric(source.benchmarks[score.run] | ({"control": None} if score.lacks_control else {}), metric)


def _metrics(grid: Grid, source: ScoreSource, names: Mapping[str, str]) -> dict[str, str]:
    is_users = bool(source.context.metrics)
    ways = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for score in (each for each in grid.shown() if not each.fields):
        model = grid.value("model", score)
        ways[grid.value("dataset", score)][metric_in_words(score, source)].append(names.get(model, model))
    metrics = {dataset: _each_way(own) for dataset, own in ways.items()}
    return {} if set(metrics.values()) == {"accuracy"} and not is_users else metrics


def _each_way(models: Mapping[str, list[str]]) -> str:
    """Runs from other tools' logs may aggregate one benchmark in ways of their own."""
    if len(models) == 1:
        return next(iter(models))
    return ", and ".join(f"{metric} for {first_few(dict.fromkeys(own))}" for metric, own in models.items())
