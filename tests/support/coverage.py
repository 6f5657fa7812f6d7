"""Simulated studies with a known truth, for the coverage and width of intervals. Run it for the whole grid."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from seerdb.core.hashing import seeded
from seerdb.reports.recap import selective
from seerdb.reports.statistics import Drawn, accuracy_estimate, gain_estimate, tallied, weighted_share_estimate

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


def covers(found, truth):
    return found.low <= truth <= found.high


def simulate_pool(images, shared, up, down, repeats):
    """Two datasets with a share of their images in common, on which they change together.

    The coverage with those as one cluster, and as two.
    """
    study = Study(round(images * (2 - shared)), "4", 0.6, up, down)
    chance, both, hits = np.random.default_rng(seeded(study)), round(images * shared), []
    for drawn in np.stack(draw(study, chance, repeats), axis=2):
        second = [(4, *chance.multinomial(4, np.array([u, d, 4 - u - d]) / 4)[:2]) for _, u, d in drawn[:both]]
        second = np.array(second).reshape(-1, 3)
        layouts = [*(drawn[:both] + second), *drawn[both:]], [*drawn, *second]
        hits.append([covers(gain_estimate(tallied(tuple(map(int, i)) for i in each)), up - down) for each in layouts])
    return np.mean(hits, axis=0)


class Audit(NamedTuple):
    cards: int
    decay: float  # each of nine relations has this many times the samples of the one before
    rate: float  # in the middle relation
    slope: float  # how far the log odds in the commonest relation lie above that
    images: int  # among which the cards fall. Half of an image's cards follow one draw


def simulate_audit(audit, repeats):
    """The coverage of the weighted rate's interval, and of one that takes the cards for a plain sample."""
    chance, relation = np.random.default_rng(seeded(audit)), np.arange(audit.cards) % 9
    shares = audit.decay ** np.arange(9) / sum(audit.decay ** np.arange(9))
    rates = 1 / (1 + (1 / audit.rate - 1) * np.exp(-audit.slope * np.linspace(1, -1, 9)))
    weights, hits = (shares / np.bincount(relation))[relation], []
    for _ in range(repeats):
        image = chance.integers(audit.images, size=audit.cards)
        luck = np.where(
            chance.random(audit.cards) < 0.5, chance.random(audit.images)[image], chance.random(audit.cards)
        )
        cards = list(map(Drawn, image.tolist(), weights.tolist(), (luck < rates[relation]).tolist()))
        plain = [card._replace(weight=1) for card in cards]
        hits.append([covers(weighted_share_estimate(each)[1], shares @ rates) for each in (cards, plain)])
    return np.mean(hits, axis=0)


def simulate_risks(images, edge, repeats):
    """By metric, the coverage of the difference between two risks, of which one sees errors better by `edge`."""
    chance = np.random.default_rng(seeded(images, edge))

    def study(images):
        image = np.repeat(np.arange(images), 3)
        wrong, negative = (
            chance.random(len(image)) < chance.beta(1.5, 3.5, images)[image],
            chance.random(len(image)) < 0.5,
        )
        noise = chance.normal(size=images)[image] + chance.normal(size=(2, len(image)))
        answers = selective.Answers(image, wrong == negative, negative)
        return answers, {"ours": (1 + edge) * wrong + noise[0], "theirs": wrong + noise[1]}

    answers, risks = study(200_000)
    truths, hits = [selective.point_metrics(answers, risk) for risk in risks.values()], defaultdict(list)
    for seed in range(repeats):
        answers, risks = study(images)
        draws = selective.bootstrap(answers, risks, 400, seed)
        for metric in selective.METRICS:
            differences = draws["ours"][metric] - draws["theirs"][metric]
            low, high = selective.interval(differences, selective.fewest_images(answers, metric))
            hits[metric] += [] if low is None else [low <= truths[0][metric] - truths[1][metric] <= high]
    return {metric: float(np.mean(own)) for metric, own in hits.items()}


def other_designs(repeats):
    pools = itertools.product((20, 100), (0, 0.5, 1), (0.1, 0.3), (0, 0.1))
    audits = itertools.product((30, 100, 300), (1, 0.8, 0.5), (0.03, 0.15, 0.6), (-2, 0, 2), (40, 900))
    for title, found in (
        ("pooled gains, and unlinked", [simulate_pool(*pool, repeats) for pool in pools]),
        ("audits' rates, and unweighted", [simulate_audit(Audit(*audit), repeats) for audit in audits]),
    ):
        under = (np.array(found) < 0.92).sum(axis=0)
        print(
            f"{title}: lowest {np.min(found, 0)}, median {np.median(found, 0)}, under 0.92 in {under} of {len(found)}"
        )
    for design in itertools.product((30, 100), (0, 1)):
        print(f"differences of risks, {design}: {simulate_risks(*design, repeats)}")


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
    other_designs(400)
