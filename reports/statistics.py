"""Intervals and paired tests, and their columns in a table.

Samples that share an image are not independent, so each rests on an effective sample size or on resampling images.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtr, ndtri, stdtr, stdtrit

from seerdb.reports.context import Context
from seerdb.reports.render.table import Table

ALPHA = 0.05
_Z = float(ndtri(1 - ALPHA / 2))
_FEW_MISSES = 3  # up to which Wilson's bound on their side is too tight (Brown, Cai and DasGupta, 2001)
_RESAMPLES = 2000


class Images(NamedTuple):
    """`count` images that each have `size` samples, of which `ups` have the value 1, `downs` -1 and the rest 0."""

    size: int
    ups: float
    downs: float
    count: int  # type: ignore[assignment]


def tallied(images: Iterable[tuple[int, float, float]]) -> list[Images]:
    """From each image's size, ups and downs."""
    return [Images(*kind, count) for kind, count in Counter(images).items()]


class Estimate(NamedTuple):
    """The 95% interval of a mean, and for a gain the p-value of the test that it inverts."""

    low: float
    high: float
    p: float | None = None


class Ratio(NamedTuple):
    """One term of a weighted sum of ratios. `totals` has each image's part of the numerator and of the denominator."""

    weight: float
    totals: Mapping[Any, tuple[int, int]]


class _Counts:
    def __init__(self, kinds: Sequence[Images]) -> None:
        self._kinds = sorted(kinds)  # so that sums do not depend on the order of rows
        self.images, self.n = self._sum(lambda _: 1), self._sum(lambda image: image.size)
        self.ups, self.downs = self._sum(lambda image: image.ups), self._sum(lambda image: image.downs)
        self.mean = (self.ups - self.downs) / self.n
        # The design effect if all samples of an image were one and the same. None can be larger.
        self.worst_effect = self._sum(lambda image: image.size**2) / self.n
        # Images that all have the same mean do not rule out a few more that differ.
        self.least_effect = min(1, 5 * self.worst_effect / self.images)

    def _sum(self, value: Callable[[Images], float]) -> float:
        return sum(value(image) * image.count for image in self._kinds)

    def _apart(self, image: Images) -> float:
        """The squared deviations of an image's samples, each on its own."""
        return image.ups + image.downs - 2 * self.mean * (image.ups - image.downs) + image.size * self.mean**2

    def _together(self, image: Images) -> float:
        """The squared deviation of an image's sum, corrected for its own pull on the mean."""
        return (image.ups - image.downs - image.size * self.mean) ** 2 / (1 - image.size / self.n)

    def design_effect(self) -> float:
        """How many times the variance is that of independent samples."""
        worst, together = self.worst_effect, self._sum(self._together)
        apart = self._sum(self._apart) * self.n / (self.n - 1)
        # A few changed samples say little of how changes cluster, so the estimate starts from the worst case.
        prior = 2 / (3 + apart)
        by_variance = (together + prior * worst) / (apart + prior)
        # That ratio is too low when the changes happen to fall in small images; the correlation within images is not.
        room = self._sum(lambda image: (image.size - 1) * self._apart(image)) + prior * (worst - 1)
        by_correlation = 1 + (worst - 1) * (together - apart + prior * (worst - 1)) / room if room else 1
        return max(by_variance, by_correlation)

    def effective_n(self, freedom: float) -> float:
        """With Student's allowance for a design effect that was estimated, which its two bounds do not need."""
        allowance = (float(stdtrit(freedom, 1 - ALPHA / 2)) / _Z) ** 2
        return self.n / max(self.least_effect, min(self.design_effect() * allowance, self.worst_effect))


def accuracy_estimate(kinds: Sequence[Images]) -> Estimate | None:
    """Wilson's interval, with `ups` the right answers. One image gives none."""
    if not kinds or (counts := _Counts(kinds)).images < 2:
        return None
    return wilson_interval(counts.mean, counts.effective_n(counts.images - 1))


def wilson_interval(share: float, n: float) -> Estimate:
    return Estimate(_wilson_low(share, n), 1 - _wilson_low(1 - share, n))


def _wilson_low(share: float, n: float) -> float:
    if not share:
        return 0.0
    low = (share + _Z**2 / (2 * n) - _Z * math.sqrt(share * (1 - share) / n + (_Z / (2 * n)) ** 2)) / (1 + _Z**2 / n)
    is_rare = round(share * n) <= _FEW_MISSES and share < 0.5
    return min(low, float(betaincinv(share * n, n - share * n + 1, ALPHA))) if is_rare else low


class Drawn(NamedTuple):
    """A sample that was drawn to stand for `weight` others."""

    image: Hashable
    weight: float
    counts: bool


def weighted_share_estimate(drawn: Sequence[Drawn]) -> tuple[float, Estimate | None]:
    """The share that counts, and Wilson's interval on the effective size that the weights and the images leave."""
    whole = math.fsum(each.weight for each in drawn)
    share = math.fsum(each.weight for each in drawn if each.counts) / whole
    by_image = defaultdict(list)
    for each in drawn:
        by_image[each.image].append(each)
    if len(by_image) < 2:
        return share, None
    counts = _Counts(tallied((len(own), sum(each.counts for each in own), 0) for own in by_image.values()))
    # Kish's size, which is too large where the rarer outcome falls to the heavier samples. The variance shows that.
    n = counts.effective_n(counts.images - 1) / len(drawn) * whole**2 / math.fsum(each.weight**2 for each in drawn)
    pulls = (math.fsum(each.weight * (each.counts - share) for each in own) / whole for own in by_image.values())
    if variance := math.fsum(pull**2 for pull in pulls):
        n = min(n, share * (1 - share) / variance)
    return share, wilson_interval(share, n)


def gain_estimate(kinds: Sequence[Images]) -> Estimate | None:
    """Tango's interval and test, with `ups` the fixed samples and `downs` the broken. One image gives none."""
    if not kinds or (counts := _Counts(kinds)).images < 2:
        return None
    freedom = 2 * (counts.images - 1)  # Tango's test is cautious by itself, and covers enough with half the allowance
    n, fixed, broken = counts.effective_n(freedom), counts.ups / counts.n, counts.downs / counts.n

    def end(outside: float) -> float:
        inside = counts.mean
        for _ in range(50):
            middle = (inside + outside) / 2
            is_inside = n * (counts.mean - middle) ** 2 <= _Z**2 * _variance_at(middle, fixed, broken)
            inside, outside = (middle, outside) if is_inside else (inside, middle)
        return inside

    # The same statistic at a gain of zero. As in `effective_n`, the estimate is kept between its bounds.
    score = abs(counts.mean) * math.sqrt(counts.n / (fixed + broken)) if counts.mean else 0.0
    estimated = stdtr(freedom, -score / math.sqrt(counts.design_effect()))
    lowest, highest = (ndtr(-score / math.sqrt(effect)) for effect in (counts.least_effect, counts.worst_effect))
    return Estimate(end(-1), end(1), float(2 * max(lowest, min(estimated, highest))))


def _variance_at(gain: float, fixed: float, broken: float) -> float:
    """Of one sample's difference, by maximum likelihood if the true gain were this one."""
    slope = (2 - fixed + broken) * gain - fixed - broken
    likely_broken = (math.sqrt(max(0, slope**2 + 8 * broken * gain * (1 - gain))) - slope) / 4
    return 2 * likely_broken + gain * (1 - gain)


def weighted_gain_estimate(
    images: NDArray[Any], amounts: NDArray[Any], weights: NDArray[Any], unseen: float = 0
) -> Estimate | None:
    """Tango's again, for a score whose samples do not count alike. For an accuracy it is `gain_estimate`.

    Each sample has its image, its part in the difference of two scores, and its weight in either. The changes are
    counted in units of their typical size, so that a few large ones are not taken for many. The unit allows for one
    more of the size `unseen`.
    """
    moved = abs(amounts) if amounts.any() else weights
    unit = max((math.fsum(moved**2) + size**2) / (math.fsum(moved) + size) for size in (0, unseen))
    _, places = np.unique(images, return_inverse=True)
    ups, downs = (np.bincount(places, np.maximum(sign * amounts / unit, 0)).tolist() for sign in (1, -1))
    if not (found := gain_estimate(tallied(zip(np.bincount(places).tolist(), ups, downs, strict=True)))):
        return None
    scale, most = unit * len(amounts), math.fsum(weights)
    return Estimate(max(found.low * scale, -most), min(found.high * scale, most), found.p)


def jackknife_estimate(score: float, sizes: Sequence[int], without: Sequence[float]) -> Estimate | None:
    """For a score of unknown form: Student's, from its value `without` each group of images."""
    n, mean = sum(sizes), math.fsum(w * size for w, size in zip(without, sizes, strict=True)) / sum(sizes)
    pulls = [(n - size) * (mean - value) for size, value in zip(sizes, without, strict=True)]
    centre = math.fsum(pulls) / n
    return mean_estimate(sizes, [pull + size * (score - centre) for size, pull in zip(sizes, pulls, strict=True)])


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction, in the order given. It holds however the tests depend on each other."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[place]))
    return adjusted


def mean_estimate(sizes: Sequence[int], totals: Sequence[float]) -> Estimate | None:
    """Student's interval and test against zero, from each image's size and total. Images that all agree give none."""
    n, mean = sum(sizes), math.fsum(totals) / sum(sizes)
    if len(sizes) < 2:
        return None
    variance = math.fsum((total - size * mean) ** 2 / (1 - size / n) for size, total in zip(sizes, totals, strict=True))
    error = math.sqrt(variance) / n
    if error <= 1e-12 * abs(mean):
        return None
    freedom = max(1.0, n**2 / sum(size**2 for size in sizes) - 1)  # fewer where a few images hold most samples
    margin = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    return Estimate(mean - margin, mean + margin, float(2 * stdtr(freedom, -abs(mean) / error)))


def ratios_estimate(ratios: Sequence[Ratio], draws: int | None = None, seed: int | None = None) -> Estimate | None:
    """A seeded bootstrap over images, for a score such as F1 or a mean over groups. Images that all agree give none.

    It is Rubin's, which weights the images in place of drawing them, so that no resample loses a small group.
    """
    images = {image for ratio in ratios for image in ratio.totals}
    table = np.array([[ratio.totals.get(image, (0, 0)) for ratio in ratios] for image in images], float)
    if not table[..., 1].sum(axis=0).all():
        return None
    # Images with equal totals are interchangeable, and the sum of their weights is one draw.
    kinds, counts = np.unique(table, axis=0, return_counts=True)
    weights = np.random.default_rng(seed or 0).gamma(counts, size=(draws or _RESAMPLES, len(kinds)))
    shares = np.einsum("rk,kg->rg", weights, kinds[..., 0]) / np.einsum("rk,kg->rg", weights, kinds[..., 1])
    low, high = np.quantile((shares * [ratio.weight for ratio in ratios]).sum(axis=1), [ALPHA / 2, 1 - ALPHA / 2])
    return Estimate(float(low), float(high)) if high - low > 1e-12 else None


# Adding image-clustered intervals and p-values to a table's rows.

_FEW_IMAGES = 10
GAIN = "correct::INTEGER - baseline_correct::INTEGER"  # of a sample, in SQL
GAIN_NOTE = (
    "Accuracy in percent, gains in points. Gains are paired by sample. The 95% interval and p come from one score test "
    "(Tango's), which allows for samples that share an image."
)


def image_counts(context: Context, source: str, slice: str, value: str) -> list[dict[str, Any]]:
    """Images counted by their size and by how often a value is 1 and -1; those that agree in all three are interchangeable.

    A sample whose value is NULL is unanswered, and is left out.
    """
    return context.rows(
        f"SELECT run, slice, n, ups, downs, count(*) AS images FROM (SELECT run, {slice} AS slice, count(*) AS n, "
        f"count(*) FILTER ({value} = 1) AS ups, count(*) FILTER ({value} = -1) AS downs "
        f"FROM {source} WHERE {context.chosen()} AND {value} IS NOT NULL GROUP BY run, {slice}, image_id) GROUP BY ALL"
    )


def add_interval(table: Table, counts: Iterable[dict[str, Any]], keys: Sequence[str], column: str = "gain") -> Table:
    """Of a `gain`, with its p-value, or of an `accuracy`. `keys` are the columns of the counts' run and slice, or slices."""
    groups = defaultdict(list)
    for row in counts:
        groups[(row["run"], *(row["slice"] if isinstance(row["slice"], list) else [row["slice"]]))].append(
            Images(row["n"], row["ups"], row["downs"], row["images"])
        )
    members = [groups.get(tuple(record[key] for key in keys)) for record in table.records()]
    estimate = gain_estimate if column == "gain" else accuracy_estimate
    found = [estimate(images) if images else None for images in members]
    note_few_images(table, (sum(kind.count for kind in images) for images in members if images))
    if column == "gain":
        table.add_column("p", [each.p if each else None for each in found], after=column)
    add_bounds(table, column, found)
    return table


def add_bounds(table: Table, column: str, estimates: Sequence[Estimate | None]) -> None:
    """COLUMN_low and COLUMN_high, in percent, behind the column."""
    table.add_column(f"{column}_high", [100 * each.high if each else None for each in estimates], after=column)
    table.add_column(f"{column}_low", [100 * each.low if each else None for each in estimates], after=column)


def drop_repeated_baseline(table: Table) -> None:
    """Where every sample is answered, `baseline_accuracy` is that of the baseline's own row."""
    if all(record["answered"] == record["n"] for record in table.records()):
        table.drop_columns("baseline_accuracy")


def note_few_images(table: Table, images: Iterable[int]) -> None:
    note = f"Some intervals rest on fewer than {_FEW_IMAGES} images, and are rough."
    if any(1 < count < _FEW_IMAGES for count in images) and note not in table.notes:
        table.notes.append(note)
