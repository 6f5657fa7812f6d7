"""What the runs behind a table's cells oblige it to say."""

from collections import defaultdict

from seerdb.reports.pivot.grid import Caveat, Grid
from seerdb.reports.pivot.scores import Reader, Score, outsiders
from seerdb.store.plugin_sql import oracle_note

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


def add_caveats(grid: Grid, reader: Reader) -> None:
    context = reader.context
    of_run = defaultdict(list)
    for run, marks in context.marks.items():
        for kind, text in sorted(marks):
            meaning = f": {_MEANINGS[kind]}" if kind in _MEANINGS else ""
            of_run[run].append(Caveat(text, f"{text[0].upper()}{text[1:]}{meaning}."))
    of_benchmarks = reader.rows(_REASONS.format(chosen=context.chosen())) if reader.benchmarks else []
    reasons = {row["run"]: row["reasons"] for row in of_benchmarks}
    outside = outsiders({score: grid.value("dataset", score) for score in grid.shown()}, context, "policy" in grid.axes)
    repeats = {row["run"]: row["repeats"] for row in reader.rows(_REPEATS.format(chosen=context.chosen()))}
    of_policy = {
        plugin.name: Caveat("may be an oracle", reads)
        for plugin in context.plugins
        if plugin.kind == "policy" and not plugin.problem and (reads := oracle_note(context.connection, plugin))
    }
    for cell in grid.cells.values():
        if (score := cell.score) and cell.value is not None:
            cell.caveats += of_run[score.run]
            if score.run in reasons and (why := _why_not_official(score, reader, reasons[score.run])):
                title = reader.benchmarks[score.run]["benchmark"]
                cell.caveats.append(Caveat("not official", f"Not the official score of {title}: {why}."))
            if score in outside:
                cell.caveats.append(Caveat("not ranked", f"Not ranked against {outside[score]}.", is_unranked=True))
            if score.policy in of_policy:
                cell.caveats.append(of_policy[score.policy])
            if score.run in repeats:
                mark = f"{'vote' if score.policy == _VOTE else 'first'} of {repeats[score.run]} repeats"
                cell.caveats.append(Caveat(mark, f"The {mark}, not their mean."))


def _why_not_official(score: Score, reader: Reader, reasons: str) -> str:
    benchmark = reader.benchmarks[score.run]
    is_its_metric = reader.metric is None or (
        reader.metric == "accuracy" and benchmark["is_plain"] and not benchmark["control"]
    )
    if not is_its_metric:
        return f"the metric is {'plain ' if reader.metric == 'accuracy' else ''}{reader.metric}"
    return reasons if score.is_final else "the policy is not the one that counts"
