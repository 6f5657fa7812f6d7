"""Scores under a metric that is no plain accuracy: a benchmark's, a chosen one or a user's."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from seerdb.core.errors import InputError, unknown
from seerdb.core.hashing import seeded
from seerdb.reports.averages import Answers, mean_gain_estimate
from seerdb.reports.context import Choices, Context
from seerdb.reports.statistics import (
    Estimate,
    jackknife_estimate,
)
from seerdb.reports.tables.benchmarks import (
    BUILT_IN,
    PREDICTION_AND_ANSWER,
    as_ratios,
    measured,
    score_estimate,
)
from seerdb.store.sql import literal

Sample = dict[str, Any]
_JACKKNIFE_GROUPS = 100  # a user's function is called once for each
CHOSEN = "WITH chosen AS (FROM _counted_decisions WHERE correct IS NOT NULL AND (run, policy) IN (VALUES {scores}))"
_POINTS = f"""{CHOSEN}
SELECT
    run, policy, position, image_id AS image, points, out_of, chance,
    _metadata_field(metadata, mean_over[1]) AS major, _metadata_field(metadata, mean_over[2]) AS minor
FROM _with_points('chosen', {{metric}}) WHERE in_overall ORDER BY run, policy, position"""
_PREDICTIONS = f"""{CHOSEN}
SELECT run, policy, position, image_id AS image, {PREDICTION_AND_ANSWER} FROM chosen ORDER BY run, policy, position"""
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
            return jackknifed(self.samples, self._of)
        return score_estimate(_by_image(self.samples), self.metric, self.choices)

    def against(self, baseline: "Measure", partners: Mapping[int, int] | None = None) -> Compared | None:
        """On the samples that both answered. Another run's needs `partners`: its position for each of this one's."""
        theirs = {sample["position"]: sample for sample in baseline.samples}
        if partners is not None:
            theirs = {own: theirs[other] for own, other in partners.items() if other in theirs}
        common = [sample for sample in self.samples if sample["position"] in theirs]

        def scores_on(samples: Sequence[Sample]) -> tuple[float, float, float] | None:
            ours, other = self._of(samples), self._of([theirs[sample["position"]] for sample in samples])
            return None if ours is None or other is None else (ours, other, ours - other)

        if not common or not (found := scores_on(common)):
            return None
        if self.function:
            test = jackknifed(common, lambda samples: scores[2] if (scores := scores_on(samples)) else None)
        else:
            both = as_answers([_columns(common), _columns([theirs[each["position"]] for each in common])])
            test = mean_gain_estimate([(both.of_runs(slice(1, 2)), both.of_runs(slice(1)))])
        value, baseline_value, gain = (self.scale * each for each in found)
        return Compared(len(common), value, baseline_value, gain, test) if test else None

    def _of(self, samples: Sequence[Sample]) -> float | None:
        if self.function:
            return value if math.isfinite(value := measured(self.metric, self.function, samples)) else None
        terms = []
        for ratio in as_ratios(_by_image(samples)).values():
            points, out_of = map(sum, zip(*ratio.totals.values(), strict=True))
            if not out_of:
                return None
            terms.append(ratio.weight * points / out_of)
        return math.fsum(terms) if terms else None


def chosen_metric(context: Context) -> str | None:
    """One of seerdb's or a user's. None for each benchmark's own."""
    given = context.choices.read("metric")
    if len(names := [*context.metrics, *filter(None, [given])]) > 1:
        raise InputError(f"A cell has one metric, and {' and '.join(names)} are given. Leave all but one out.")
    if given and given not in BUILT_IN:
        raise unknown("metric", given, BUILT_IN)
    context.used.add("cell_metric")
    return None if names in ([], ["official"]) else names[0]


def samples_to_measure(
    context: Context, scores: Sequence[tuple[str, str]], metric: str | None
) -> dict[tuple[str, str], list[Sample]]:
    """By run and policy."""
    listed = ", ".join(f"({literal(run)}, {literal(policy)})" for run, policy in scores)
    if metric in _UNSUITED and metric not in context.metrics:
        condition, kind = _UNSUITED[metric]
        runs = ", ".join(literal(run) for run, _ in scores)
        if misfits := context.rows(_MISFIT.format(runs=runs, condition=condition)):
            [row] = misfits
            raise InputError(
                f"The metric {metric} is for {kind}, and sample '{row['sample_id']}' of '{row['dataset']}' is none. "
                "Choose other runs, or another metric."
            )
    query = _PREDICTIONS if metric in context.metrics else _POINTS
    found = defaultdict(list)
    for row in context.rows(query.format(scores=listed, metric=literal(metric) if metric else "NULL::VARCHAR")):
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


def as_answers(runs: Sequence[Any]) -> Answers:
    """From each run's columns of the same samples, as `_POINTS` names them."""
    keys = list(zip(np.asarray(runs[0]["major"]), np.asarray(runs[0]["minor"]), strict=True))
    ratios = as_ratios({"major": a, "minor": b, "image": None, "points": 0, "out_of": 0} for a, b in set(keys))
    groups = {key: place for place, key in enumerate(ratios)}
    return Answers(
        np.asarray(runs[0]["image"]),
        np.array([groups[key] for key in keys]),
        np.array([ratio.weight for ratio in ratios.values()]),
        np.array([own["points"] for own in runs], float),
        np.array([own["out_of"] for own in runs], float),
        np.asarray(runs[0]["chance"], float),
    )


def _columns(samples: Sequence[Sample]) -> dict[str, list[Any]]:
    return {name: [sample[name] for sample in samples] for name in samples[0]}


def jackknifed(samples: Sequence[Sample], score_of: Callable[[Sequence[Sample]], float | None]) -> Estimate | None:
    images = sorted({sample["image"] for sample in samples}, key=seeded)
    group_of = {image: place % _JACKKNIFE_GROUPS for place, image in enumerate(images)}
    if len(images) < 2:
        return None
    rests = [[s for s in samples if group_of[s["image"]] != group] for group in sorted(set(group_of.values()))]
    whole, *without = (value for each in (samples, *rests) if (value := score_of(each)) is not None)
    if len(without) < len(rests):
        return None
    return jackknife_estimate(whole, [len(samples) - len(rest) for rest in rests], without)
