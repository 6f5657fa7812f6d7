"""Simulated main tables with a known truth, for means over seeds and datasets. Run it for the whole grid."""

import itertools
import sys
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from seerdb.core.hashing import seeded
from seerdb.reports.averages import Answers, mean_gain_estimate, mean_score_estimate, seed_spread, with_seeds

PER_IMAGE = 3
# Of the variance of a sample's hidden difficulty. The rest is a run's own luck on it.
OF_IMAGE, OF_MODEL_AND_IMAGE, OF_SAMPLE = 0.3, 0.3, 0.2


class Study(NamedTuple):
    images: tuple[int, ...]  # of each dataset
    shared: bool  # whether the datasets have the same images, as far as they go
    metric: str  # accuracy; f1; or groups, the mean accuracy of a small group and a large one
    accuracy: float  # the baseline's
    gain: float
    seeds: tuple[int, int]  # the baseline's runs and ours
    seed_sd: float  # of a run's true accuracy, for a side with several


class Finding(NamedTuple):
    score_coverage: float
    gain_coverage: float
    significant: float
    significant_by_samples_alone: float


def answers(metric, images, is_right, is_yes):
    groups = (np.arange(len(images)) >= len(images) // 4) * (metric == "groups")
    weights = np.full(groups.max() + 1, 1 / (groups.max() + 1))
    points, out_of = is_right * 1.0, np.ones(is_right.shape)
    if metric == "f1":  # with as many yes as no, its truth is the accuracy
        points, out_of = 2 * points * is_yes, 1.0 * is_yes + (is_right == is_yes)
    return Answers(images, groups.astype(int), weights, points, out_of, np.zeros(len(images)))


def draw(study, chance):
    """By dataset, the baseline's answers and ours. A seed is as lucky on one dataset as on another."""
    most = max(study.images)
    of_image = chance.normal(0, OF_IMAGE**0.5, most * len(study.images))
    of_model = chance.normal(0, OF_MODEL_AND_IMAGE**0.5, (2, len(of_image)))
    bars = []
    for truth, runs in zip((study.accuracy, study.accuracy + study.gain), study.seeds, strict=True):
        slope = study.seed_sd * (runs > 1) * np.sqrt(2 * np.pi) * np.exp(ndtri(truth) ** 2 / 2)
        bars.append(ndtri(truth) * np.hypot(1, slope) + chance.normal(0, slope, (runs, 1)))
    found = []
    for place, count in enumerate(study.images):
        images = np.repeat(np.arange(count), PER_IMAGE) + place * most * (not study.shared)
        common = of_image[images] + chance.normal(0, OF_SAMPLE**0.5, len(images))
        luck = np.sqrt(1 - OF_IMAGE - OF_MODEL_AND_IMAGE - OF_SAMPLE)
        is_yes = np.arange(len(images)) % 2 == 0
        hidden = (
            common + own[images] + chance.normal(0, luck, (len(bar), len(images)))
            for own, bar in zip(of_model, bars, strict=True)
        )
        found.append(
            tuple(answers(study.metric, images, own < bar, is_yes) for own, bar in zip(hidden, bars, strict=True))
        )
    return found


def simulate(study, repeats):
    """Also asserts that each interval agrees with its p-value."""
    chance, rows = np.random.default_rng(seeded(study)), []
    for _ in range(repeats):
        datasets = draw(study, chance)
        before, after = ([dict(enumerate(pair[side].scores.tolist())) for pair in datasets] for side in (0, 1))
        theirs, ours = (fmean(fmean(own.values()) for own in side) for side in (before, after))
        score = with_seeds(ours, mean_score_estimate([pair[1] for pair in datasets]), [seed_spread(after)])
        alone = mean_gain_estimate(datasets)
        low, high, p = with_seeds(ours - theirs, alone, [seed_spread(before), seed_spread(after)])
        assert (p < 0.05) == (low > 0 or high < 0)
        rows.append(
            (
                score.low <= study.accuracy + study.gain <= score.high,
                low <= study.gain <= high,
                p < 0.05,
                alone.p < 0.05,
            )
        )
    return Finding(*np.mean(rows, axis=0).tolist())


def whole_grid():
    layouts = [((20, 20), True), ((15, 150), False), ((60, 60, 60, 60), True), ((400,), False)]
    truths = [(0.6, 0), (0.95, 0), (0.6, 0.1), (0.94, 0.04)]
    seeds = [((1, 1), 0), ((3, 3), 0), ((1, 3), 0.01), ((3, 3), 0.04), ((2, 5), 0.04)]
    cases = itertools.product(layouts, truths, seeds)
    for ((images, shared), truth, (runs, sd)), metric in zip(cases, itertools.cycle(("accuracy", "f1", "groups"))):
        if len(images) > 1 or runs != (1, 1):
            yield Study(images, shared, metric, *truth, runs, sd if truth[0] < 0.9 else sd / 4)


if __name__ == "__main__":
    findings = {study: simulate(study, int(sys.argv[1]) if sys.argv[1:] else 1000) for study in whole_grid()}
    for name in Finding._fields:
        values = {study: getattr(each, name) for study, each in findings.items() if "cover" in name or not study.gain}
        worst = (min if "cover" in name else max)(values, key=values.get)
        print(
            f"{name}: median {np.median(list(values.values())):.3f} of {len(values)}, worst {values[worst]:.3f} in {worst}"
        )
