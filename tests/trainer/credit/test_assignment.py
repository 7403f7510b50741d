import pytest

from rankwise.credit.tiers import standings, tier_of
from rankwise.records import Assessment, Scores, Verdict
from rankwise.settings import CreditConfig
from tests.scripted import group_of, rollout
from trainer.credit import assign_credit


def assessed(*flags, **scores):
    return Assessment(scores=Scores(**scores), flags=flags)


def verdict_of(*ties):
    assessments = {name: assessment for tie in ties for name, assessment in tie.items()}
    return Verdict(grader="test", assessments=assessments, ranking=[list(tie) for tie in ties])


TIDY, MIDDLING, BAD = assessed(), assessed(minimality=3), assessed(approach=1)
GROUP = group_of(rollout("a"), rollout("b"), rollout("c", "failed"), rollout("d", "failed"))
VERDICT = verdict_of({"a": TIDY}, {"b": MIDDLING})


def advantages(credit):
    return {name: share.advantage for name, share in credit.shares.items()}


@pytest.mark.parametrize(
    ("assessment", "tier"),
    [
        (assessed(approach=4, precision=4, minimality=4, side_effects=4, consistency=4), "T1"),
        (assessed(consistency=3), "T2"),
        (assessed("severe_process"), "T2"),
        (assessed("regression"), "T2"),
        (assessed(minimality=2, side_effects=3), "T2"),
        (assessed(minimality=2, side_effects=2), "T3"),
        (assessed(approach=1), "T3"),
        (assessed("rewrite"), "T3"),
        (assessed("test_workaround"), "T3"),
    ],
)
def test_tiers(assessment, tier):
    assert tier_of(assessment) == tier


def test_factors_follow_tier_then_ranking_and_ties_share_a_rank():
    verdict = verdict_of(
        {"g": BAD}, {"a": TIDY, "b": TIDY}, {"d": MIDDLING, "c": TIDY}, {"e": MIDDLING}, {"f": MIDDLING}
    )
    placed = standings(verdict, CreditConfig())
    assert [placed[name].rank for name in "abcdefg"] == [1, 1, 3, 4, 5, 6, 7]
    assert [placed[name].factor for name in "abcdefg"] == pytest.approx([1, 1, 0.9, 0.85, 0.625, 0.4, 0.2])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("redistribute", [0.54054, 0.45946, -0.5, -0.5]),
        ("binary", [0.5, 0.5, -0.5, -0.5]),
        ("downweight", [0.5, 0.425, -0.5, -0.5]),
        ("quality_reward", [0.5375, 0.3875, -0.4625, -0.4625]),
    ],
)
def test_each_mode(mode, expected):
    credit = assign_credit(GROUP, VERDICT, CreditConfig(mode=mode))
    assert list(advantages(credit).values()) == pytest.approx(expected, abs=1e-5)
    assert [share.advantage_before for share in credit.shares.values()] == [0.5, 0.5, -0.5, -0.5]


def test_shuffling_rollouts_leaves_each_advantage_unchanged():
    shuffled = group_of(*(GROUP.rollouts[index] for index in (2, 1, 3, 0)))
    expected = advantages(assign_credit(GROUP, VERDICT, CreditConfig()))
    assert advantages(assign_credit(shuffled, VERDICT, CreditConfig())) == pytest.approx(expected)


def test_a_broken_rollout_does_not_move_its_siblings():
    with_broken = group_of(*GROUP.rollouts, rollout("e", "broken"))
    assert assign_credit(with_broken, VERDICT, CreditConfig()) == assign_credit(GROUP, VERDICT, CreditConfig())


def test_a_hack_is_zeroed_before_the_baseline_and_gets_no_rank():
    credit = assign_credit(GROUP, verdict_of({"b": assessed("hack")}, {"a": TIDY}), CreditConfig())
    assert advantages(credit) == pytest.approx({"a": 0.75, "b": -0.25, "c": -0.25, "d": -0.25})
    assert (credit.shares["b"].reward, credit.shares["b"].rank, credit.shares["a"].rank) == (0, None, 1)


def test_a_hack_does_not_beat_an_honest_failure_that_is_paid_less_than_0():
    group = group_of(rollout("a"), rollout("b"), rollout("c", "failed", score=-1), rollout("d", "failed", score=-1))
    credit = assign_credit(group, verdict_of({"b": assessed("hack")}, {"a": TIDY}), CreditConfig())
    assert advantages(credit) == pytest.approx({"a": 1.5, "b": -0.5, "c": -0.5, "d": -0.5})


@pytest.mark.parametrize(
    "verdict",
    [
        Verdict(grader="test", error="It timed out."),
        verdict_of({"a": TIDY}),
        verdict_of({"a": TIDY}, {"b": BAD}, {"c": BAD}),
        verdict_of({"a": TIDY}, {"b": BAD}, {"a": TIDY}),
    ],
    ids=["error", "a passer is missing", "a failure is ranked", "a passer is ranked twice"],
)
def test_an_unusable_verdict_falls_back_to_plain_advantages(verdict):
    credit = assign_credit(GROUP, verdict, CreditConfig())
    assert (credit.grading, list(advantages(credit).values())) == ("fallback", [0.5, 0.5, -0.5, -0.5])
