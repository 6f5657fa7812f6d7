"""A cell's value, interval and paired test where its metric is no plain accuracy: a benchmark's, a chosen one or a user's."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.core.hashing import seeded
from seerdb.reports.benchmarks import as_ratios, score_estimate
from seerdb.reports.context import Choices, Context
from seerdb.reports.metrics import BUILT_IN, PREDICTION_AND_ANSWER, measured
from seerdb.reports.statistics import Change, Estimate, jackknife_estimate, weighted_gain_estimate
from seerdb.store.sql import literal

Sample = dict[str, Any]
_JACKKNIFE_GROUPS = 100  # a user's function is called once for each
_CHOSEN = "WITH chosen AS (FROM _counted_decisions WHERE correct IS NOT NULL AND (run, policy) IN (VALUES {scores}))"
_ASKED = "JOIN (SELECT run_id, position, hash(sample_id, asked) AS asked FROM _asked_samples) USING (run_id, position)"
_POINTS = f"""{_CHOSEN}
SELECT
    run, policy, asked, image_id AS image, points, out_of,
    _metadata_field(metadata, mean_over[1]) AS major, _metadata_field(metadata, mean_over[2]) AS minor
FROM _with_points('chosen', {{metric}}) {_ASKED} WHERE in_overall ORDER BY run, policy, position"""
_PREDICTIONS = f"""{_CHOSEN}
SELECT run, policy, asked, image_id AS image, {PREDICTION_AND_ANSWER} FROM chosen {_ASKED} ORDER BY run, policy, position"""
_UNSUITED = {
    "f1": ("is_binary IS NOT TRUE", "yes/no questions"),
    # Choices may stand among the numbers, as in VSI-Bench.
    "mra": ("NOT is_number AND (options IS NULL OR NOT has_numbers)", "numbers"),
}
_MISFIT = """
SELECT dataset, sample_id FROM (
    SELECT
        *, list_sort([lower(option) FOR option IN options]) = ['no', 'yes'] AS is_binary,
        options IS NULL AND _as_number(answer) IS NOT NULL AS is_number, bool_or(is_number) OVER (PARTITION BY dataset) AS has_numbers
    FROM _run_samples WHERE run IN ({runs})
)
WHERE {condition} ORDER BY ALL LIMIT 1"""


@dataclass
class Compared:
    n: int  # the samples that both sides answered
    value: float  # on those, and as it is shown
    baseline_value: float
    gain: float
    test: Estimate


@dataclass
class Measure:
    """Of one policy of one run."""

    samples: list[Sample]
    metric: str
    choices: Choices
    function: Callable[..., Any] | None = None

    @property
    def scale(self) -> int:
        """A user's metric is shown as it is, and any other in percent."""
        return 1 if self.function else 100

    @cached_property
    def value(self) -> float | None:
        return self._of(self.samples)

    @cached_property
    def interval(self) -> Estimate | None:
        if self.function:
            return _jackknifed(self.samples, self._of)
        return score_estimate(_by_image(self.samples), self.metric, self.choices)

    def against(self, baseline: "Measure") -> Compared | None:
        """On the samples that both answered."""
        theirs = {sample["asked"]: sample for sample in baseline.samples}
        common = [sample for sample in self.samples if sample["asked"] in theirs]

        def scores_on(samples: Sequence[Sample]) -> tuple[float, float, float] | None:
            ours, other = self._of(samples), self._of([theirs[sample["asked"]] for sample in samples])
            return None if ours is None or other is None else (ours, other, ours - other)

        if not common or not (found := scores_on(common)):
            return None
        if self.function:
            test = _jackknifed(common, lambda samples: scores[2] if (scores := scores_on(samples)) else None)
        else:
            test = weighted_gain_estimate(list(_changes([(theirs[sample["asked"]], sample) for sample in common])))
        value, baseline_value, gain = (self.scale * each for each in found)
        return Compared(len(common), value, baseline_value, gain, test) if test else None

    def _of(self, samples: Sequence[Sample]) -> float | None:
        if self.function:
            return value if math.isfinite(value := measured(self.metric, self.function, samples)) else None
        ratios = [
            (ratio.weight, *map(sum, zip(*ratio.totals.values(), strict=True)))
            for ratio in as_ratios(_by_image(samples)).values()
        ]
        return (
            math.fsum(weight * points / out_of for weight, points, out_of in ratios)
            if ratios and all(r[2] for r in ratios)
            else None
        )


def chosen_metric(context: Context, given: str | None) -> str | None:
    """None for each benchmark's own."""
    if len(names := [*context.metrics, *filter(None, [given])]) > 1:
        raise InputError(f"A cell has one metric, and {' and '.join(names)} are given. Leave all but one out.")
    if given and given not in BUILT_IN:
        raise unknown("metric", given, BUILT_IN)
    context.heeded.add("metric")
    return None if names in ([], ["official"]) else names[0]


def measures(
    context: Context, rows: Callable[[str], list[Sample]], scores: Sequence[tuple[str, str]], metric: str | None
) -> dict[tuple[str, str], list[Sample]]:
    """The samples of each run and policy, as a `Measure` needs them. `rows` runs a query."""
    listed = ", ".join(f"({literal(run)}, {literal(policy)})" for run, policy in scores)
    if metric in _UNSUITED and metric not in context.metrics:
        condition, kind = _UNSUITED[metric]
        runs = ", ".join(literal(run) for run, _ in scores)
        for row in rows(_MISFIT.format(runs=runs, condition=condition)):
            raise InputError(
                f"The metric {metric} is for {kind}, and sample '{row['sample_id']}' of '{row['dataset']}' is none. "
                "Choose other runs, or another metric."
            )
    query = _PREDICTIONS if metric in context.metrics else _POINTS
    found = defaultdict(list)
    for row in rows(query.format(scores=listed, metric=literal(metric) if metric else "NULL::VARCHAR")):
        found[row["run"], row["policy"]].append(row)
    return found


def _by_image(samples: Iterable[Sample]) -> list[Sample]:
    totals: dict[tuple[str, ...], Sample] = {}
    for sample in samples:
        total = totals.setdefault(
            (sample["major"], sample["minor"], sample["image"]), sample | {"points": 0, "out_of": 0}
        )
        total["points"] += sample["points"]
        total["out_of"] += sample["out_of"]
    return list(totals.values())


def _changes(pairs: Sequence[tuple[Sample, Sample]]) -> Iterable[Change]:
    """They add up to the gain exactly: for ratios R = P / O, the change in R is that in P less R's mean times that in O, over O's mean."""
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair[1]["major"], pair[1]["minor"]].append(pair)
    for key, ratio in as_ratios(after for _, after in pairs).items():
        points, out_of = (
            [sum(pair[side][name] for pair in groups[key]) for side in (0, 1)] for name in ("points", "out_of")
        )
        mean_ratio, mean_out_of = (points[0] / out_of[0] + points[1] / out_of[1]) / 2, sum(out_of) / 2
        for before, after in groups[key]:
            moved = after["points"] - before["points"] - mean_ratio * (after["out_of"] - before["out_of"])
            yield Change(after["image"], ratio.weight * moved / mean_out_of, ratio.weight / len(groups[key]))


def _jackknifed(samples: Sequence[Sample], score_of: Callable[[Sequence[Sample]], float | None]) -> Estimate | None:
    images = sorted({sample["image"] for sample in samples}, key=seeded)
    group_of = {image: place % _JACKKNIFE_GROUPS for place, image in enumerate(images)}
    if len(images) < 2:
        return None
    rests = [[s for s in samples if group_of[s["image"]] != group] for group in sorted(set(group_of.values()))]
    whole, *without = (value for each in (samples, *rests) if (value := score_of(each)) is not None)
    return (
        jackknife_estimate(whole, [len(samples) - len(rest) for rest in rests], without)
        if len(without) == len(rests)
        else None
    )
