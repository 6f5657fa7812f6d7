"""Selective-prediction metrics under many resamplings at once. With weights of one they equal `risk_metrics`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

METRICS = ("selective_accuracy", "hallucination_fpr", "error_auroc", "hallucination_auroc", "aurc")
COVERAGE = 0.8
DRAWS = 1000
FEWEST_IMAGES = 10  # for an interval, in each class that its metric needs
_MOST_CELLS = 100_000  # of a weight matrix at a time, which keeps it in the processor's cache

Bounds = tuple[float, float] | tuple[None, None]
Metrics = dict[str, np.ndarray]  # by name, one value per draw; NaN where a class is missing


@dataclass(frozen=True)
class Answers:
    """A run's direct answers, in dataset order."""

    images: np.ndarray
    said_yes: np.ndarray
    negative: np.ndarray  # the truth is no

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Answers":
        return Answers(self.images[chosen], self.said_yes[chosen], self.negative[chosen])


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


def accepted_count(n: np.ndarray | int, coverage: float) -> np.ndarray:
    return np.ceil(np.round(n * coverage, 9)).astype(int)


def _weighted_metrics(answers: Answers, risk: np.ndarray, weights: np.ndarray, coverage: float = COVERAGE) -> Metrics:
    """`weights` is [draws, samples]: how many times each draw has each sample."""
    order = np.argsort(risk, kind="stable")
    risk, weights, answers = risk[order], weights[:, order], answers[order]
    wrong, hallucinated = answers.said_yes == answers.negative, answers.said_yes & answers.negative
    through = weights.cumsum(axis=1)
    before, n = through - weights, through[:, -1]

    accepted = np.clip(accepted_count(n, coverage)[:, None] - before, 0, weights).astype(float)
    first_tied, last_tied = np.searchsorted(risk, risk, "left"), np.searchsorted(risk, risk, "right") - 1
    rank_weights = weights * (before[:, first_tied] + through[:, last_tied] + 1) / 2

    def auroc(positive: np.ndarray) -> np.ndarray:
        count = weights[:, positive].sum(axis=1)
        return _ratio(rank_weights[:, positive].sum(axis=1) - count * (count + 1) / 2, count * (n - count))

    # The running errors of w copies, after c samples with e errors, sum to xw + (e - xc)(H[c + w] - H[c]).
    errors = weights * wrong
    harmonic = np.concatenate([[0], np.cumsum(1 / np.arange(1, n.max() + 1))])
    running = errors + (errors.cumsum(axis=1) - errors - wrong * before) * (harmonic[through] - harmonic[before])
    return {
        "selective_accuracy": _ratio(accepted[:, ~wrong].sum(axis=1), accepted.sum(axis=1)),
        "hallucination_fpr": _ratio(accepted[:, hallucinated].sum(axis=1), accepted[:, answers.negative].sum(axis=1)),
        "error_auroc": auroc(wrong),
        "hallucination_auroc": auroc(hallucinated),
        "aurc": _ratio(running.sum(axis=1), n),
    }


def point_metrics(answers: Answers, risk: np.ndarray, coverage: float = COVERAGE) -> dict[str, float | None]:
    if not len(answers):
        return dict.fromkeys(METRICS)
    metrics = _weighted_metrics(answers, risk, np.ones((1, len(answers)), int), coverage)
    return {name: None if np.isnan(values[0]) else float(values[0]) for name, values in metrics.items()}


def image_weights(images: np.ndarray, draws: int, seed: int) -> Iterator[np.ndarray]:
    """Blocks of [draws, samples], from drawing images with replacement."""
    names, image_of = np.unique(images, return_inverse=True)
    chance = np.random.RandomState(seed % 2**32)  # its stream is frozen across NumPy releases, so reports repeat
    step = max(1, _MOST_CELLS // len(images))
    for start in range(0, draws, step):
        drawn = chance.randint(len(names), size=(min(step, draws - start), len(names)))
        places = (drawn + len(names) * np.arange(len(drawn))[:, None]).ravel()
        yield np.bincount(places, minlength=drawn.size).reshape(drawn.shape)[:, image_of]


def resampled(answers: Answers, risk: np.ndarray, weights: Iterable[np.ndarray], coverage: float = COVERAGE) -> Metrics:
    """From blocks of `image_weights`."""
    blocks = [_weighted_metrics(answers, risk, block, coverage) for block in weights]
    return {metric: np.concatenate([block[metric] for block in blocks]) for metric in METRICS}


def bootstrap(
    answers: Answers, risks: Mapping[str, np.ndarray], draws: int = DRAWS, seed: int = 0, coverage: float = COVERAGE
) -> dict[str, Metrics]:
    """Each risk's metrics on the same draws, so that their differences are paired."""
    return {
        name: resampled(answers, risk, image_weights(answers.images, draws, seed), coverage)
        for name, risk in risks.items()
    }


def bounds(values: np.ndarray, tail: float = 0.025) -> Bounds:
    """Percentiles of the draws that have a value."""
    if not len(values := values[~np.isnan(values)]):
        return None, None
    low, high = np.quantile(values, [tail, 1 - tail])
    return float(low), float(high)


def fewest_images(answers: Answers, metric: str) -> int:
    """In any class that the metric needs."""
    wrong, hallucinated = answers.said_yes == answers.negative, answers.said_yes & answers.negative
    classes = {
        "hallucination_fpr": [answers.negative],
        "error_auroc": [wrong, ~wrong],
        "hallucination_auroc": [hallucinated, ~hallucinated],
    }
    return min(len(set(answers.images[members])) for members in classes.get(metric, [wrong | ~wrong]))


def interval(values: np.ndarray, images: int) -> Bounds:
    """Hesterberg's expanded 95% percentile interval. With few images, or no draw that differs, it would be too narrow."""
    if images < FEWEST_IMAGES:
        return None, None
    found = bounds(values, ndtr(np.sqrt(images / (images - 1)) * stdtrit(images - 1, 0.025)))
    return found if found[0] != found[1] else (None, None)


def p_value(differences: np.ndarray, images: int) -> float:
    """The level at which their `interval` reaches zero.

    Where no draw does, a normal tail takes over, or the number of draws would cap what survives Holm's correction.
    """
    ordered = np.sort(np.copysign(1, np.nanmedian(differences)) * differences[~np.isnan(differences)])
    if not (across := int((ordered <= 0).sum())):
        z = min(ndtri(1 / len(ordered)), -ordered.mean() / ordered.std())
    elif across < len(ordered):
        last, first = ordered[across - 1 : across + 1]
        z = ndtri(max(1, across - 1 - last / (first - last)) / (len(ordered) - 1))
    else:
        return 1.0
    return min(1.0, float(2 * stdtr(images - 1, z * np.sqrt((images - 1) / images))))


def _frozen_ranks(reference: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where values fall in another sample's distribution, ties halved. Against a constant one, all rank 0."""
    ordered = np.sort(reference)
    if ordered[0] == ordered[-1]:
        return np.zeros(len(values))
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(ordered))


def frozen_selector(reference: Mapping[str, np.ndarray], risks: Mapping[str, np.ndarray]) -> np.ndarray:
    """The largest rank of these risks, each taken in `reference`. On the reference itself it orders as a selector does."""
    return np.max([_frozen_ranks(reference[name], risks[name]) for name in risks], axis=0)
