"""Intervals and tests that resample images, since samples that share an image are not independent."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

DRAWS = 2000
SEED = 0


class Images(NamedTuple):
    """`count` images that each have `size` samples, whose values sum to `total`."""

    size: int
    total: int
    count: int  # type: ignore[assignment]


def random_state(seed: int = SEED) -> np.random.RandomState:
    return np.random.RandomState(seed)  # its stream is frozen across NumPy releases, so reports repeat


def mean_interval(images: Sequence[Images], draws: int = DRAWS, seed: int = SEED) -> tuple[float, float] | None:
    """The 95% percentile bootstrap interval of the per-sample mean. One image gives none."""
    sizes, totals, counts = np.array(sorted(images)).reshape(-1, 3).T
    if counts.sum() < 2:
        return None
    # Drawing images with replacement is drawing how many of each kind there are.
    drawn = random_state(seed).multinomial(counts.sum(), counts / counts.sum(), size=draws)
    low, high = np.quantile((drawn @ totals) / (drawn @ sizes), [0.025, 0.975])
    return float(low), float(high)


def sign_flip_p(images: Sequence[Images]) -> float:
    """The exact two-sided p-value of the summed difference, when each image's sign is a coin toss."""
    magnitudes: Counter[int] = Counter()
    for image in images:
        magnitudes[abs(image.total)] += image.count
    del magnitudes[0]
    chances = np.ones(1)  # of each sum of the magnitudes that come up positive
    for magnitude, count in sorted(magnitudes.items()):
        step = np.zeros(magnitude * count + 1)
        step[::magnitude] = _fair_coins(count)
        chances = _convolved(chances, step)
    sums = 2 * np.arange(len(chances)) - (len(chances) - 1)
    observed = abs(sum(image.total * image.count for image in images))
    # A large convolution goes through the FFT, whose rounding would drown anything below the floor.
    return float(f"{np.clip(chances[np.abs(sums) >= observed].sum(), 1e-12, 1):.8g}")


# scipy.stats and scipy.signal have both, and take a second to import, which every report would pay.
def _fair_coins(count: int) -> np.ndarray:
    heads = np.arange(count + 1)
    return np.exp(gammaln(count + 1) - gammaln(heads + 1) - gammaln(count - heads + 1) - count * np.log(2))


def _convolved(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    size = len(first) + len(second) - 1
    if len(first) * len(second) < 1_000_000:
        return np.convolve(first, second)
    padded = 1 << size.bit_length()
    return np.fft.irfft(np.fft.rfft(first, padded) * np.fft.rfft(second, padded))[:size]
