import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankwise.credit.advantages import centre
from trainer.credit import redistribute


@pytest.mark.parametrize(
    ("size", "factors", "scale", "capped", "passers", "failure"),
    [
        (4, [1, 0.85], 1.0811, False, [0.54054, 0.45946], -0.5),
        (4, [1, 0.2], 1.5, True, [0.775, 0.175], -0.475),
        (8, [1, 1, 1], 1, False, [0.625, 0.625, 0.625], -0.375),
        (16, [1, 0.85, 0.4], 1.3333, False, [1.08333, 0.92083, 0.43333], -0.1875),
        (16, [1, 0.85, 0.625, 0.4], 1.3913, False, [1.04348, 0.88696, 0.65217, 0.41739], -0.25),
        (16, [1, 0.2], 1.5, True, [1.32344, 0.27344], -0.11406),
        (16, [0.2], 1.5, True, [0.32227], -0.02148),
    ],
)
def test_worked_examples(size, factors, scale, capped, passers, failure):
    failures = size - len(factors)
    result = redistribute([1.0] * len(factors) + [0.0] * failures, factors + [None] * failures)
    assert result.scale == pytest.approx(scale, abs=1e-4)
    assert result.capped is capped
    assert result.advantages == pytest.approx(passers + [failure] * failures, abs=1e-5)


groups = st.lists(st.none() | st.floats(0.05, 1), min_size=1, max_size=32)  # A factor for a pass, None for a failure.


def rewards_of(factors):
    return [float(factor is not None) for factor in factors]


@given(groups)
def test_the_passers_sum_is_kept_and_failures_stay_unless_capped(factors):
    before, result = centre(rewards_of(factors)), redistribute(rewards_of(factors), factors)
    passers = [index for index, factor in enumerate(factors) if factor is not None]
    sum_before, sum_after = (sum(values[index] for index in passers) for values in (before, result.advantages))
    if result.capped:
        assert 0 < sum_after <= sum_before + 1e-9
    else:
        assert sum_after == pytest.approx(sum_before)
        assert all(result.advantages[i] == pytest.approx(before[i]) for i in range(len(factors)) if i not in passers)


@given(groups)
def test_advantages_sum_to_zero(factors):
    assert sum(redistribute(rewards_of(factors), factors).advantages) == pytest.approx(0, abs=1e-9)


@given(groups)
def test_a_better_rank_never_gets_less_and_any_pass_beats_a_failure(factors):
    advantages = redistribute(rewards_of(factors), factors).advantages
    by_rank = [advantage for _, advantage in sorted(zip([f or 0 for f in factors], advantages, strict=True))]
    assert by_rank == sorted(by_rank)


@given(groups, st.randoms())
def test_order_does_not_matter(factors, rng):
    order = rng.sample(range(len(factors)), len(factors))
    shuffled = [factors[index] for index in order]
    advantages = redistribute(rewards_of(factors), factors).advantages
    assert redistribute(rewards_of(shuffled), shuffled).advantages == pytest.approx([advantages[i] for i in order])


def test_a_passer_below_the_mean_enters_with_zero():
    result = redistribute([1.0, 0.2, 0.0], [0.8, 1.0, None])  # Advantages .6, -.2, -.4 become .6, 0, -.4, then centred.
    assert result.scale == pytest.approx(1.25)
    assert result.advantages == pytest.approx([0.6 - 0.2 / 3, -0.2 / 3, -0.4 - 0.2 / 3])


def test_passers_without_advantage_have_nothing_to_move():
    result = redistribute([1.0, 1.0], [1.0, 0.2])
    assert (result.advantages, result.scale) == ([0, 0], None)
