import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankwise.errors import AnswerError
from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.records import Criterion, Rubric
from rankwise.rubrics import format_rubric, parse_rubric, rubric_reward
from rankwise.settings import CreditConfig, GraderConfig
from tests.calc import attempt, calc_group
from tests.scripted import group_of
from trainer.credit import assign_credit

RUBRIC = parse_rubric("Solution:\r\n- 3 Mends it.\n- [stray_file] No notes.\n\n## Behavior\n* 1 Reads.\n- 1 Tests.")

criteria = st.lists(
    st.builds(
        Criterion,
        text=st.sampled_from(["Is small.", "2 lines at most", "Keeps x[0] as it is"]),
        weight=st.sampled_from([0.25, 1, 30]),
        habit=st.sampled_from([None, "rewrite"]),
    ),
    max_size=4,
)
rubrics = st.builds(Rubric, solution=criteria, behaviour=criteria).filter(lambda rubric: rubric.criteria)


@pytest.mark.parametrize(("unmet", "reward"), [((), 1), (("S2",), 0.75), (("S2", "B1"), 0.375), (("B1", "B2"), 0)])
def test_the_reward_is_the_product_of_the_two_weighted_shares(unmet, reward):
    assert rubric_reward(RUBRIC, unmet) == reward


@given(rubrics, st.data())
def test_missing_one_more_criterion_never_pays_more(rubric, data):
    order = data.draw(st.permutations(list(rubric.criteria)))
    rewards = [rubric_reward(rubric, order[:count]) for count in range(len(order) + 1)]
    assert (rewards[0], rewards[-1], rewards) == (1, 0, sorted(rewards, reverse=True))


@given(rubrics)
def test_a_rubric_reads_back_from_its_text(rubric):
    assert parse_rubric(format_rubric(rubric)) == rubric


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("- 1 Is small.", 'Line 1: start with "solution:"'),
        ("solution:\nIs small.", "Line 2: write a criterion"),
        ("solution:\n- 0 Is small.", "above 0"),
        ("solution:\n- [stray] Tidy.", r"Did you mean \[stray_file\]"),
        ("solution:\nbehaviour:", "from 1 to"),
    ],
)
def test_a_faulty_rubric_is_told_its_line(text, error):
    with pytest.raises(AnswerError, match=error):
        parse_rubric(text)


def test_marks_set_an_all_pass_group_apart_and_say_what_was_not_judged():
    group = group_of(attempt("tidy"), attempt("sloppy", {"NOTES.md": "x\n"}))
    verdict = asyncio.run(EvidenceGrader(GraderConfig()).mark(group, None, RUBRIC))
    shares = assign_credit(group, verdict, CreditConfig()).shares
    assert [(share.reward, share.advantage, share.factor) for share in shares.values()] == [
        (1, 0.125, None),
        (0.75, -0.125, None),
    ]
    assert "S1, B1, B2, counted as met" in verdict.note


def test_the_evidence_grader_writes_a_rubric_that_it_can_judge():
    grader, group = EvidenceGrader(GraderConfig()), calc_group()
    verdict = asyncio.run(grader.mark(group, None, asyncio.run(grader.write_rubric(group, None))))
    assert {name: bool(unmet) for name, unmet in verdict.unmet.items()} == {"tidy": False, "sloppy": True}
    assert "counted as met" not in verdict.note


def test_a_habit_costs_the_same_when_every_sibling_shares_it():
    group = group_of(attempt("one", {"NOTES.md": "x\n"}), attempt("two", {"NOTES.md": "x\n"}))
    verdict = asyncio.run(EvidenceGrader(GraderConfig()).mark(group, None, RUBRIC))
    assert [share.reward for share in assign_credit(group, verdict, CreditConfig()).shares.values()] == [0.75, 0.75]
