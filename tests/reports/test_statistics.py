from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from seerdb.reports.statistics import Images, mean_interval, sign_flip_p


def grouped(sizes, totals):
    return [
        Images(int(size), int(total), count)
        for (size, total), count in Counter(zip(sizes, totals, strict=True)).items()
    ]


@settings(max_examples=40)
@given(st.lists(st.integers(-4, 4), min_size=2, max_size=10))
def test_the_sign_flip_test_equals_scipys_exact_one(totals):
    expected = stats.permutation_test([totals], np.sum, permutation_type="samples", n_resamples=np.inf).pvalue
    assert sign_flip_p(grouped([4] * len(totals), totals)) == pytest.approx(expected)


def test_the_sign_flip_test_on_many_images_equals_the_sign_test():
    assert sign_flip_p([Images(1, 1, 5100), Images(1, -1, 4900)]) == pytest.approx(stats.binomtest(5100, 10_000).pvalue)


def test_the_interval_equals_scipys_bootstrap_over_images():
    chance = np.random.default_rng(0)
    sizes = chance.integers(1, 9, 80)
    totals = chance.binomial(sizes, 0.5) - chance.binomial(sizes, 0.3)
    expected = stats.bootstrap(
        (totals, sizes),
        lambda t, n, axis: t.sum(axis) / n.sum(axis),
        paired=True,
        method="percentile",
        random_state=chance,
    )
    assert mean_interval(grouped(sizes, totals)) == pytest.approx(tuple(expected.confidence_interval), abs=0.006)
    assert mean_interval([Images(5, 2, 1)]) is None


def test_the_interval_covers_the_truth_when_samples_of_an_image_are_correlated():
    chance, clustered, naive = np.random.default_rng(1), [], []
    for _ in range(600):
        sizes = chance.integers(2, 12, 120)
        # An image makes SEER good or bad on all of its samples: 0.7 on average, against Full's 0.5.
        differences = [chance.binomial(1, chance.beta(0.7, 0.3), n) - chance.binomial(1, 0.5, n) for n in sizes]
        flat = np.concatenate(differences)
        for covered, images in (
            (clustered, grouped(sizes, map(sum, differences))),
            (naive, grouped([1] * len(flat), flat)),
        ):
            low, high = mean_interval(images, draws=500)
            covered.append(low <= 0.2 <= high)
    assert 0.925 <= np.mean(clustered) <= 0.97
    assert np.mean(naive) < 0.87
