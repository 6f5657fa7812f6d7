"""The score of each policy of a run, by its benchmark's metric or a chosen one, and paired tests between scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from seerdb.core.errors import InputError
from seerdb.reports.base import report_of
from seerdb.reports.context import Context
from seerdb.reports.names import NONE, natural_key
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import (
    Estimate,
    Images,
    accuracy_estimate,
    add_bounds,
    gain_estimate,
    note_few_images,
)
from seerdb.reports.tables import pairing
from seerdb.reports.tables.benchmarks import (
    BUILT_IN,
    POINTING,
)
from seerdb.reports.tables.measures import Compared, Measure, samples_to_measure
from seerdb.store.sql import literal

if TYPE_CHECKING:
    from seerdb.reports.tables.pivot_averages import Averages

# The counts behind a score, from the decisions as every table counts them.

TIE = 1e-9  # in points: equal scores may differ by a rounding error
FAULTS = ("unparsed", "refused", "failed", "pending")
_SCORES = """
WITH contents AS (SELECT run_id, position, asked FROM _runs JOIN _contents USING (dataset_id) WHERE {chosen} AND position < n_samples),
images AS (
    SELECT
        run, policy, bool_or(is_final) AS is_final, bool_or(is_baseline) AS is_baseline, count(correct) AS size,
        count(*) FILTER (correct) AS ups, sum(asked >> 32) AS samples,
        count(*) FILTER (status IN ('unparsed', 'undecided')) AS unparsed, count(*) FILTER (status = 'refused') AS refused,
        count(*) FILTER (status = 'failed') AS failed, count(*) FILTER (status = 'pending') AS pending
    FROM _counted_decisions JOIN contents USING (run_id, position) WHERE {chosen}{policies} GROUP BY run, policy, image_id
)
SELECT
    run, policy, size, ups, count(*) AS images, bool_or(is_final) AS is_final, bool_or(is_baseline) AS is_baseline,
    sum(samples)::BIGINT AS samples, sum(COLUMNS(['unparsed', 'refused', 'failed', 'pending']))::BIGINT
FROM images GROUP BY ALL"""

# Not from `_paired`, which has only the policies that a method compares by itself.
_CHANGES = """
WITH wanted(pair, baseline, baseline_policy, run, policy) AS (VALUES {pairs}),
answers AS MATERIALIZED (
    SELECT run, policy, position, image_id, correct
    FROM _counted_decisions WHERE run IN ({runs}) AND policy IN ({policies}) AND correct IS NOT NULL
),
images AS (
    SELECT
        pair, count(*) AS size, count(*) FILTER (b.correct) AS rights,
        count(*) FILTER (b.correct AND NOT a.correct) AS ups, count(*) FILTER (a.correct AND NOT b.correct) AS downs
    FROM (FROM answers JOIN wanted USING (run, policy) JOIN _same_samples({run_pairs}) USING (baseline, run, position)) b
    JOIN answers a ON a.run = b.baseline AND a.policy = b.baseline_policy AND a.position = b.baseline_position
    GROUP BY pair, a.image_id
)
SELECT pair, size, ups, downs, count(*) AS images, sum(rights)::BIGINT AS rights FROM images GROUP BY ALL"""


@dataclass(eq=False)
class Score:
    """One policy of one run."""

    run: str
    policy: str
    is_final: bool = False
    is_baseline: bool = False
    is_finished: bool = True  # its whole run
    images: list[Images] = field(default_factory=list)  # of its answered samples
    faults: Counter[str] = field(default_factory=Counter)  # samples, by each of FAULTS
    samples: int = 0  # equal for the same samples, by content
    metric: str = "accuracy"  # as a reader is told it
    measure: Measure | None = None  # where that is no plain accuracy
    lacks_control: bool = False  # one that its benchmark's score requires
    published: float | None = None  # its value, where only another tool's code can give that
    excluded: int = 0  # samples that its published value counts all the same
    groups: str = ""  # those over which its value is a mean, and those that it leaves out
    fields: Mapping[str, str] = field(default_factory=dict)  # its values of its source's own
    is_lower_better: bool = False

    @property
    def answered(self) -> int:
        return sum(kind.size * kind.count for kind in self.images) + self.excluded

    @property
    def n(self) -> int:
        return self.answered + self.faults["failed"] + self.faults["pending"]

    @property
    def scale(self) -> int:
        return self.measure.scale if self.measure else 100

    @property
    def accuracy(self) -> float | None:
        graded = self.answered - self.excluded
        return 100 * sum(kind.ups * kind.count for kind in self.images) / graded if self.images else None

    @property
    def value(self) -> float | None:
        """Over its answered samples."""
        if self.published is not None:
            return self.published
        if self.measure:
            return None if self.measure.value is None else self.scale * self.measure.value
        return self.accuracy

    @property
    def interval(self) -> Estimate | None:
        if self.measure:
            return self.measure.interval
        return accuracy_estimate(self.images) if self.published is None else None

    @property
    def way(self) -> tuple[str, str]:
        """Equal for scores that are aggregated alike."""
        return self.metric, self.groups

    def is_scored_like(self, other: "Score", by_policy: bool = False) -> bool:
        """In a table `by_policy`, a control has cells of its own."""
        has_same_control = by_policy or self.lacks_control == other.lacks_control
        ways = {(each.way, each.measure is None) for each in (self, other)}
        return has_same_control and len(ways) == 1 and self.published is None


class ScoreSource:
    """The chosen runs' scores under one metric. A `Scoring` report has a kind of its own, which sets these attributes."""

    fields: Mapping[str, str] = {}  # that tell a run's scores apart, each with the axis that takes it by default
    headings: Mapping[str, str] = {}  # for those fields' values
    averages: "Averages | None" = None
    untested = ""  # why a comparison can have no test
    only_final = False  # whether no other score of a run is wanted

    def __init__(self, context: Context, metric: str | None = None) -> None:
        """With no `metric`, a run has its benchmark's own."""
        self.context, self.metric = context, metric
        query = f"FROM _benchmark_runs WHERE {context.chosen()} AND (benchmark IS NOT NULL OR NOT is_plain)"
        self.benchmarks = {row["run"]: row for row in context.rows(query)}  # by run

    def scores(self) -> list[Score]:
        """Of every chosen run, by method, and each method's policies in its own order."""
        found: dict[tuple[str, str], Score] = {}
        for row in self.context.rows(_SCORES.format(chosen=self.context.chosen(), policies=self._policies())):
            score = found.setdefault((row["run"], row["policy"]), Score(row["run"], row["policy"]))
            if row["size"]:
                score.images.append(Images(row["size"], row["ups"], 0, row["images"]))
            score.is_final |= bool(row["is_final"])
            score.is_baseline |= bool(row["is_baseline"])
            score.faults.update({name: row[name] for name in FAULTS})
            score.samples += row["samples"]
        for score in found.values():
            score.is_finished = score.answered == score.n and not self.context.has_mark(score.run, "incomplete")
            if not self.metric and (control := self.benchmarks.get(score.run, {}).get("control")):
                score.lacks_control = (score.run, control) not in found
                score.is_final = score.is_final if score.lacks_control else score.policy == control
        if not self.metric:
            self._add_published(found)
        decided = {run for run, _ in found}
        undecided = [Score(run.run, NONE, is_final=True) for run in self.context.runs if run.run not in decided]
        orders = {each: list(report_of(each).policies) for each in {run.reference for run in self.context.runs}}

        def place(score: Score) -> tuple[Any, ...]:
            run = self.context.facts(score.run)
            rank = [*orders[run.reference], score.policy].index(score.policy)
            return run.method, not score.is_baseline, rank, natural_key(score.policy), natural_key(score.run)

        return sorted([*found.values(), *undecided], key=place)

    def _policies(self) -> str:
        """A further condition on the decisions. A benchmark's control stands for the final policy."""
        controls = sorted({literal(own["control"]) for own in self.benchmarks.values() if own["control"]})
        return f" AND (is_final OR policy IN ({', '.join(controls) or 'NULL'}))" if self.only_final else ""

    def notes(self, scores: Sequence[Score]) -> list[str]:
        """For a table that shows these."""
        return []

    def _add_published(self, found: dict[tuple[str, str], Score]) -> None:
        """A tool that gave no verdicts has no decisions, so its score stands on the samples of the final one."""
        for final in [score for score in found.values() if score.is_final]:
            benchmark = self.benchmarks.get(final.run, {})
            if (value := benchmark.get("standing_score")) is not None:
                policy, metric = benchmark["tool_policy"], f"{benchmark['tool']}'s {benchmark['tool_metric']}"
                excluded = self.context.excluded_count(final.run)
                found[final.run, policy] = replace(
                    final, policy=policy, metric=metric, published=value, excluded=excluded, is_baseline=False
                )
                final.is_final = False

    def measure(self, scores: Iterable[Score]) -> None:
        """Gives each its metric, and its measure if that is no plain accuracy."""
        context, measured = self.context, []
        function = context.metrics.get(self.metric or "")
        for score in (score for score in scores if score.n and not score.measure and score.published is None):
            benchmark = self.benchmarks.get(score.run, {"metric": "accuracy", "is_plain": True})
            score.metric = self.metric or benchmark["metric"]
            if benchmark["metric"] == POINTING != score.metric and not function:
                raise InputError(
                    f"Run '{score.run}' answers with points, of which only some may be inside, and so has no "
                    f"{BUILT_IN[score.metric]}. Choose other runs, or leave out the metric."
                )
            is_plain = (self.metric == "accuracy" and not function) if self.metric else benchmark["is_plain"]
            if not self.metric and (benchmark.get("mean_over") or benchmark.get("leave_out")):
                score.groups = str([benchmark["mean_over"], benchmark["leave_out"]])
            if score.answered and not is_plain:
                measured.append(score)
        if not measured:
            return
        found = samples_to_measure(context, [(score.run, score.policy) for score in measured], self.metric)
        for score in measured:
            score.measure = Measure(found[score.run, score.policy], score.metric, context.choices, function)

    def compared(self, pairs: Sequence[tuple[Score, Score]]) -> list[Compared | None]:
        """For each baseline and score: the two on the samples that both answered, and the test of their difference."""
        plain = [(baseline, score) for baseline, score in pairs if not (baseline.measure and score.measure)]
        changes = dict(zip(plain, self._compared_accuracies(plain), strict=True))
        same = pairing.partners(self.context, ((a.run, b.run) for a, b in pairs if (a, b) not in changes))
        return [
            score.measure.against(baseline.measure, same[baseline.run, score.run])
            if baseline.measure and score.measure
            else changes[baseline, score]
            for baseline, score in pairs
        ]

    def _compared_accuracies(self, pairs: Sequence[tuple[Score, Score]]) -> list[Compared | None]:
        if not pairs:
            return []
        listed = (
            f"({place}, {', '.join(map(literal, (baseline.run, baseline.policy, score.run, score.policy)))})"
            for place, (baseline, score) in enumerate(pairs)
        )
        scores = [score for pair in pairs for score in pair]
        query = _CHANGES.format(
            pairs=", ".join(listed),
            run_pairs=pairing.as_list((baseline.run, score.run) for baseline, score in pairs),
            runs=", ".join(map(literal, sorted({score.run for score in scores}))),
            policies=", ".join(map(literal, sorted({score.policy for score in scores}))),
        )
        found = defaultdict(list)
        for row in self.context.rows(query):
            found[row["pair"]].append(row)
        return [_compared(found[place]) for place in range(len(pairs))]


def _compared(rows: Sequence[dict[str, Any]]) -> Compared | None:
    images = [Images(row["size"], row["ups"], row["downs"], row["images"]) for row in rows]
    if not (test := gain_estimate(images)):
        return None
    n, rights = sum(kind.size * kind.count for kind in images), sum(row["rights"] for row in rows)
    gained = sum((kind.ups - kind.downs) * kind.count for kind in images)
    return Compared(n, 100 * rights / n, 100 * (rights - gained) / n, 100 * gained / n, test)


def aggregated_otherwise(datasets: Mapping[Score, str], context: Context) -> set[Score]:
    """Those that are not aggregated as seerdb's own runs on their dataset are, or failing those, as most are."""
    scores = [score for score in datasets if score.value is not None and not score.fields]
    votes = Counter((datasets[score], score.way) for score in scores)

    def standing(score: Score) -> tuple[Any, ...]:
        return (
            not context.has_mark(score.run, "loaded"),
            votes[datasets[score], score.way],
            score.published is None,
            score.way,
        )

    usual = {datasets[score]: score.way for score in sorted(scores, key=standing)}
    return {score for score in scores if score.way != usual[datasets[score]]}


def outsiders(datasets: Mapping[Score, str], context: Context, by_policy: bool = False) -> dict[Score, str]:
    """The scores that cannot be ranked with others on their dataset, each with what those others are.

    In a table `by_policy`, a control has cells of its own.
    """
    advantages = {
        "scores that are aggregated in another way": aggregated_otherwise(datasets, context),
        "scores with its benchmark's control": {score for score in datasets if score.lacks_control and not by_policy},
        "scores that use no oracle": {s for s in datasets if context.has_mark(s.run, "oracle")},
    }
    return {
        score: rivals
        for rivals, having in advantages.items()
        for score in datasets
        if score in having and any(datasets[other] == datasets[score] for other in datasets.keys() - having)
    }


def add_scores(table: Table, scores: Sequence[Score], after: str) -> None:
    """Gives a table with a row for each score their accuracies, and before them any other metric of a benchmark."""
    figures = {}
    if any(score.metric != POINTING for score in scores):
        figures["accuracy"] = [
            (None, None)
            if s.metric == POINTING or s.published is not None
            else (s.accuracy, accuracy_estimate(s.images))
            for s in scores
        ]
    if any(score.measure or score.metric == POINTING or score.published is not None for score in scores):
        figures["score"] = [(score.value, score.interval) for score in scores]
    for name, found in figures.items():
        table.add_column(name, [value for value, _ in found], after)
        add_bounds(table, name, [interval for _, interval in found])
    if "score" in figures:
        table.add_column("metric", [score.metric for score in scores], after)
        table.notes.append("score is the benchmark's own overall score, as in benchmark_scores.")
    note_few_images(table, (sum(kind.count for kind in score.images) for score in scores))
