"""Intervals and paired tests for a mean of scores: over the runs of several seeds, over datasets, or over both.

The samples' part is clustered by image. The seeds' part is Student's, and the two margins add in quadrature.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from seerdb.reports.statistics import ALPHA, Estimate, weighted_gain_estimate, wilson_interval

Array = NDArray[np.float64]
_Z = float(ndtri(1 - ALPHA / 2))
_ROUNDING = 1e-9  # of a sample's weight: what is left where seeds' changes cancel


@dataclass(frozen=True)
class Answers:
    """Of some runs, on the same samples of one dataset. A run's score is a weighted sum of its groups' ratios."""

    images: NDArray[np.int64]  # [samples]; equal numbers are one image, also in another dataset
    groups: NDArray[np.int64]  # [samples], from 0
    weights: Array  # [groups]
    points: Array  # [runs, samples]
    out_of: Array  # [runs, samples]
    chance: Array  # [samples], which is taken off both

    def of_runs(self, runs: slice) -> "Answers":
        return replace(self, points=self.points[runs], out_of=self.out_of[runs])

    def totals(self, values: Array) -> Array:
        """[runs, groups]"""
        return np.array([np.bincount(self.groups, own) for own in values])

    @property
    def ratios(self) -> Array:
        return self.totals(self.points) / self.totals(self.out_of)

    @property
    def scores(self) -> Array:
        return self.ratios @ self.weights

    @property
    def spans(self) -> Array:
        """Each sample's part in the distance from all wrong to all right."""
        of_groups = 1 + np.bincount(self.groups, self.chance) / self.totals(self.out_of)[0]
        return (self.weights * of_groups / np.bincount(self.groups))[self.groups]

    def deviations(self) -> Array:
        """Each sample's pull on the runs' mean score, corrected for its image's own pull on its group."""
        own = self.groups
        pulls = (self.points - self.ratios[:, own] * self.out_of) / self.totals(self.out_of)[:, own]
        _, place, sizes = np.unique(self.images * len(self.weights) + own, return_inverse=True, return_counts=True)
        others = 1 - sizes[place] / np.bincount(own)[own]
        return self.weights[own] * pulls.mean(axis=0) / np.sqrt(np.where(others > 0, others, 1))

    def changes_from(self, baseline: "Answers") -> Array:
        """They add up to the gain exactly: for R = P / O, the change in R is that in P less R's mean times that in O, over O's mean."""
        own, changes = self.groups, []
        ours, theirs = (
            list(zip(side.points, side.out_of, side.ratios, side.totals(side.out_of), strict=True))
            for side in (self, baseline)
        )
        for points, out_of, ratio, total in ours:
            for their_points, their_out_of, their_ratio, their_total in theirs:
                moved = points - their_points - (ratio + their_ratio)[own] / 2 * (out_of - their_out_of)
                changes.append(moved * (2 * self.weights / (total + their_total))[own])
        mean = np.mean(changes, axis=0)
        return np.where(abs(mean) > _ROUNDING * self.spans, mean, 0)


def _typical(weights: Array) -> float:
    """The weight of those that make most of the variance."""
    return float((weights**3).sum() / (weights**2).sum())


def mean_score_estimate(datasets: Sequence[Answers]) -> Estimate | None:
    """Wilson's interval, on the number of independent samples that would give the same variance. One image gives none."""
    _, images = np.unique(np.concatenate([each.images for each in datasets]), return_inverse=True)
    spans = np.bincount(images, np.concatenate([each.spans for each in datasets])) / len(datasets)
    if len(spans) < 2:
        return None
    pulls = np.bincount(images, np.concatenate([each.deviations() for each in datasets])) / len(datasets)
    span = spans.sum()  # above 1 where a score can be negative
    share = min(1, max(0, 1 - (1 - fmean(each.scores.mean() for each in datasets)) / span))
    weights = spans / span
    # One more image of a typical weight, so that a score without errors is not taken for certain.
    typical = _typical(weights)
    n = (share * (1 - share) + typical) / (((pulls / span) ** 2).sum() + typical**2)
    freedom = max(1, (weights**2).sum() ** 2 / (weights**4).sum() - 1)
    found = wilson_interval(share, max(n * (_Z / stdtrit(freedom, 1 - ALPHA / 2)) ** 2, 1 / (weights**2).sum()))
    return Estimate(float(1 - span * (1 - found.low)), float(1 - span * (1 - found.high)))


def mean_gain_estimate(datasets: Sequence[tuple[Answers, Answers]]) -> Estimate | None:
    """From each dataset's baseline and runs."""
    weights = np.concatenate([ours.spans for _, ours in datasets]) / len(datasets)
    is_mean = len(datasets) > 1 or any(len(side.points) > 1 for side in datasets[0])
    return weighted_gain_estimate(
        np.concatenate([ours.images for _, ours in datasets]),
        np.concatenate([ours.changes_from(theirs) for theirs, ours in datasets]) / len(datasets),
        weights,
        unseen=_typical(weights) if is_mean else 0,  # a small dataset's samples weigh most, and may show no change
    )


# What other seeds would have given.

BySeed = Mapping[str, float]


class Spread(NamedTuple):
    """The variance of a mean over seeds, and its degrees of freedom."""

    variance: float
    freedom: float


def seed_means(datasets: Sequence[BySeed]) -> list[float]:
    """Each seed's mean over the datasets. There are none unless all have the same seeds."""
    if any(own.keys() != datasets[0].keys() for own in datasets):
        return []
    return [fmean(own[seed] for own in datasets) for seed in datasets[0]]


def seed_spread(datasets: Sequence[BySeed]) -> Spread | None:
    """A seed may be lucky on every dataset. Where they have different seeds, that is assumed."""
    if not (several := [list(own.values()) for own in datasets if len(own) > 1]):
        return None
    if means := seed_means(datasets):
        return Spread(variance(means) / len(means), len(means) - 1)
    error = math.fsum(math.sqrt(variance(own) / len(own)) for own in several) / len(datasets)
    return Spread(error**2, min(map(len, several)) - 1)


def with_seeds(value: float, of_samples: Estimate, sides: Sequence[Spread | None]) -> Estimate:
    """Widened by the spread of one side, or by Welch's rule of two. It still excludes zero exactly when p < ALPHA."""
    spreads = [side for side in sides if side and side.variance]
    if not spreads:
        return of_samples
    total = math.fsum(side.variance for side in spreads)
    freedom = total**2 / math.fsum(side.variance**2 / side.freedom for side in spreads)

    def margin(of_its_samples: float, level: float) -> float:
        return math.hypot(of_its_samples * ndtri(level / 2) / _Z, stdtrit(freedom, level / 2) * math.sqrt(total))

    below, above = value - of_samples.low, of_samples.high - value
    low, high = value - margin(below, ALPHA), value + margin(above, ALPHA)
    if of_samples.p is None:
        return Estimate(low, high)
    inside, outside = math.log(1e-30), 0.0  # the levels, as logarithms, at which zero is in the interval and is not
    for _ in range(50):
        middle = (inside + outside) / 2
        is_inside = margin(below if value > 0 else above, math.exp(middle)) >= abs(value)
        inside, outside = (middle, outside) if is_inside else (inside, middle)
    return Estimate(low, high, max(math.exp(outside), of_samples.p))
