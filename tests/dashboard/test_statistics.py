import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dashboard.review.agreement import figures

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

two_rankings = st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=2, max_size=8).map(
    lambda pairs: [list(side) for side in zip(*pairs, strict=True)]
)


def as_group(sides):
    return [tuple({str(number): rank for number, rank in enumerate(side)} for side in sides)]


@given(st.lists(two_rankings, min_size=1, max_size=8))
def test_tau_and_its_interval_equal_scipy_s_with_ties(groups):
    taus = [tau for sides in groups if not math.isnan(tau := stats.kendalltau(*sides).statistic)]
    result = figures([as_group(sides) for sides in groups])
    assert (result.tau, result.tau_groups) == (pytest.approx(sum(taus) / len(taus)) if taus else None, len(taus))
    if len(taus) > 1 and max(taus) - min(taus) > 1e-6:
        low, high = stats.ttest_1samp(taus, 0).confidence_interval()
        assert result.tau_interval == pytest.approx((max(low, -1), min(high, 1)))


@given(two_rankings)
def test_pairwise_agreement_follows_from_scipy_s_counts(sides):
    result, (first, second) = figures([as_group(sides)]), sides
    if result.pairs:
        ordered = sum(a < b for a in first for b in first)
        surplus = stats.somersd(first, second).statistic * ordered  # Concordant pairs less discordant ones.
        assert result.pairwise == pytest.approx((1 + surplus / result.pairs) / 2)
    both = list(zip(first, second, strict=True))
    assert result.pairs == sum(a[0] < b[0] and a[1] != b[1] for a in both for b in both)


@given(st.lists(st.booleans(), min_size=1, max_size=30))
def test_with_one_pair_to_a_group_the_pairwise_interval_is_scipy_s_wilson(agrees):
    result = figures([as_group([[1, 2], [1, 2] if agreed else [2, 1]]) for agreed in agrees])
    expected = stats.binomtest(sum(agrees), len(agrees)).proportion_ci(method="wilson")
    assert result.pairwise_interval == pytest.approx(tuple(expected), abs=1e-9)


def test_one_large_group_does_not_make_the_interval_narrow():
    result = figures([as_group([range(16), range(16)]), *[as_group([[1, 2], [2, 1]])] * 19])
    assert result.pairwise_interval[0] < 0.25 < 0.85 < result.pairwise
