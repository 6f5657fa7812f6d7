import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from seerdb.reports.statistics import Images, accuracy_estimate, gain_estimate
from tests.support.coverage import Study, simulate


def alone(ups, downs, n):
    """Samples with an image each."""
    return [Images(1, 1, 0, ups), Images(1, 0, 1, downs), Images(1, 0, 0, n - ups - downs)]


@pytest.mark.parametrize(("right", "n"), [(0, 10), (10, 10), (30, 50), (194, 200)])
def test_independent_samples_give_wilsons_interval(right, n):
    expected = stats.binomtest(right, n).proportion_ci(method="wilson")
    assert accuracy_estimate(alone(right, 0, n))[:2] == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("fixed", "broken", "n"), [(0, 0, 12), (3, 0, 7), (14, 4, 80), (5, 9, 30)])
def test_independent_samples_give_tangos_interval_and_mcnemars_test(fixed, broken, n):
    def score(gain):
        def minus_likelihood(share):
            return -stats.multinomial.logpmf(
                [fixed, broken, n - fixed - broken], n, [share + gain, share, 1 - 2 * share - gain]
            )

        bounds = (max(0, -gain) + 1e-12, (1 - gain) / 2)
        share = optimize.minimize_scalar(minus_likelihood, bounds=bounds, options={"xatol": 1e-10}).x
        return (fixed - broken - n * gain) / np.sqrt(n * (2 * share + gain - gain**2))

    low, high, p = gain_estimate(alone(fixed, broken, n))
    assert (score(low), score(high)) == pytest.approx(stats.norm.ppf([0.975, 0.025]), abs=1e-4)
    assert p == pytest.approx(stats.chisquare([fixed, broken]).pvalue if fixed + broken else 1)


def test_copies_of_a_sample_on_its_image_add_nothing_and_one_image_gives_no_interval():
    copied = [Images(5, 5 * kind.ups, 5 * kind.downs, kind.count) for kind in alone(14, 4, 80)]
    assert gain_estimate(copied) == pytest.approx(gain_estimate(alone(14, 4, 80)))
    assert gain_estimate([Images(5, 2, 0, 1)]) is None is accuracy_estimate([Images(5, 2, 0, 1)])


def test_many_images_give_the_bootstraps_interval():
    chance = np.random.default_rng(0)
    sizes = chance.integers(1, 9, 400)
    ups, downs, _ = chance.multinomial(sizes, chance.dirichlet([1, 0.5, 2], 400)).T
    expected = stats.bootstrap(
        (ups - downs, sizes), lambda t, n, axis: t.sum(axis) / n.sum(axis), paired=True, random_state=chance
    )
    found = gain_estimate([Images(*map(int, image), 1) for image in zip(sizes, ups, downs, strict=True)])
    assert found[:2] == pytest.approx(tuple(expected.confidence_interval), abs=0.004)


IMAGES = st.tuples(st.integers(0, 6), st.integers(0, 3), st.integers(0, 30), st.integers(1, 40)).filter(
    lambda t: sum(t[:3])
)


@given(st.lists(IMAGES, min_size=2, max_size=5))
def test_an_interval_holds_its_estimate_agrees_with_p_and_has_width(images):
    kinds = [Images(ups + downs + rest, ups, downs, count) for ups, downs, rest, count in images]
    n, (low, high, p) = sum(kind.size * kind.count for kind in kinds), gain_estimate(kinds)
    assert -1 <= low <= sum((kind.ups - kind.downs) * kind.count for kind in kinds) / n <= high <= 1
    assert high - low > 1e-4 and (p < 0.05) == (low > 0 or high < 0)
    assert gain_estimate([Images(k.size, k.downs, k.ups, k.count) for k in kinds]) == pytest.approx((-high, -low, p))
    low, high, _ = accuracy_estimate([kind._replace(downs=0) for kind in kinds])
    assert 0 <= low <= sum(kind.ups * kind.count for kind in kinds) / n <= high <= 1 and high - low > 1e-4


@pytest.mark.parametrize(
    "study",
    [
        Study(10, "1 to 8", 0.3, 0.5),
        Study(10, "4", 0.6, 0.03, 0),
        Study(20, "1", 0, 0.995),
        Study(20, "skewed", 0.3, 0.97),
        Study(20, "4", 0.3, 0.25, 0.1),
        Study(50, "1", None, 0.42, 0),
        Study(50, "1 to 8", 0, 0.8),
        Study(200, "skewed", 1, 0.97),
        Study(200, "4", 0.3, 0.01, 0),
        Study(200, "1 to 8", 0.3, 0.1, 0.1),
    ],
    ids=str,
)
def test_coverage_and_width(study):
    found = simulate(study, 1000)
    assert found.coverage >= 0.92 and (found.bootstrap_coverage < 0.92 or found.width_ratio <= 1.3)
