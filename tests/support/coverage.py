"""Simulated studies with a known truth, for the coverage and width of intervals. Run it for the whole grid."""

import itertools
from typing import NamedTuple

import numpy as np

from seerdb.core.hashing import seeded
from seerdb.reports.statistics import accuracy_estimate, gain_estimate, tallied

SIZES = {
    "1": lambda chance, shape: np.full(shape, 1),
    "4": lambda chance, shape: np.full(shape, 4),
    "1 to 8": lambda chance, shape: chance.integers(1, 9, shape),
    "skewed": lambda chance, shape: chance.geometric(0.25, shape),
}


class Study(NamedTuple):
    images: int
    sizes: str
    # Within an image. None: each pair is asked both ways, and a changed image changes by half.
    correlation: float | None
    up: float  # the accuracy, or the share of fixed samples
    down: float | None = None  # the share of broken samples; None for an accuracy


class Finding(NamedTuple):
    coverage: float
    bootstrap_coverage: float
    width_ratio: float
    bootstrap_collapses: float  # the share of its intervals that have zero width
    events: float  # expected samples with the rarer outcome, or that change


def draw(study, chance, repeats):
    sizes = SIZES[study.sizes](chance, (repeats, study.images))
    shares = np.array([study.up, study.down or 0, 1 - study.up - (study.down or 0)])
    if study.correlation is None:
        return 2 * sizes, sizes * (chance.random(sizes.shape) < 2 * study.up), 0 * sizes
    own = np.zeros((*sizes.shape, 3)) + shares
    if study.correlation == 1:
        own = np.eye(3)[chance.choice(3, sizes.shape, p=shares)]
    elif study.correlation:
        own[..., shares > 0] = chance.dirichlet(shares[shares > 0] * (1 / study.correlation - 1), sizes.shape)
    counts = chance.multinomial(sizes, own)
    return sizes, counts[..., 0], counts[..., 1]


def simulate(study, repeats):
    """Also asserts that no interval has zero width, and that each agrees with its p-value."""
    chance = np.random.default_rng(seeded(study))
    sizes, ups, downs = draw(study, chance, repeats)
    estimate = accuracy_estimate if study.down is None else gain_estimate
    found = [estimate(tallied(map(tuple, images))) for images in np.stack([sizes, ups, downs], axis=2).tolist()]
    assert all(low < high and (p is None or (p < 0.05) == (low > 0 or high < 0)) for low, high, p in found)
    ours = np.array([each[:2] for each in found]).T
    # The percentile bootstrap over images, which is the usual interval.
    weights = chance.multinomial(study.images, np.ones(study.images) / study.images, 1000).T.astype(float)
    theirs = np.quantile(((ups - downs) @ weights) / (sizes @ weights), [0.025, 0.975], axis=1)
    truth = study.up - (study.down or 0)
    covered = [np.mean((low <= truth) & (truth <= high)) for low, high in (ours, theirs)]
    widths = [high - low for low, high in (ours, theirs)]
    rate = min(study.up, 1 - study.up) if study.down is None else study.up + study.down
    return Finding(
        *covered, widths[0].mean() / widths[1].mean(), np.mean(widths[1] < 1e-12), rate * sizes.mean() * study.images
    )


def whole_grid():
    truths = [(0.5,), (0.8,), (0.97,), (0.995,), (0.01, 0), (0.03, 0), (0.15, 0), (0.4, 0), (0.1, 0.1), (0.25, 0.1)]
    for images, sizes in itertools.product((10, 20, 50, 200), SIZES):
        for correlation, truth in itertools.product((0,) if sizes == "1" else (0, 0.3, 0.6, 1), truths):
            yield Study(images, sizes, correlation, *truth)
        yield Study(images, sizes, None, 0.42, 0)


def summarise(findings):
    for name in ("coverage", "bootstrap_coverage"):
        values = np.array([getattr(finding, name) for finding in findings.values()])
        under = f"under 0.92 in {sum(values < 0.92)} of {len(values)}"
        print(f"{name}: lowest {min(values):.3f}, median {np.median(values):.3f}, {under}")
    for title, bar in (("as often", lambda finding: min(finding.coverage, 0.95)), ("92% or more", lambda _: 0.92)):
        rivals = {study: each for study, each in findings.items() if each.bootstrap_coverage >= bar(each)}
        ratio = np.median([finding.width_ratio for finding in rivals.values()])
        print(f"the bootstrap covers {title} in {len(rivals)}: median width ratio {ratio:.2f}, and over 1.3 in")
        for study, finding in rivals.items():
            if finding.width_ratio > 1.3:
                print(f"  {study}", *(f"{name} {value:.2f}" for name, value in finding._asdict().items()))


if __name__ == "__main__":
    summarise({study: simulate(study, 2000) for study in whole_grid()})
