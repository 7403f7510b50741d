from hypothesis import given
from hypothesis import strategies as st

from rankwise.credit.agreement import Pairs, compare
from rankwise.records import Assessment, Scores, Verdict
from tests.calc import attempt
from tests.scripted import group_of
from trainer.run.jobs.exams import Paper, examine

GROUP = group_of(attempt("short"), attempt("longer", {"a": "1\n"}), attempt("longest", {"a": "1\n2\n"}))

ranks = st.fixed_dictionaries(dict.fromkeys("abcde", st.integers(1, 3)))


def ranked(*ties):
    assessments = {name: Assessment(scores=Scores()) for tie in ties for name in tie}
    return Verdict(grader="any", assessments=assessments, ranking=ties)


@given(ranks, ranks)
def test_pairs_are_counted_once_and_mirror_when_an_order_is_reversed(first, second):
    pairs, mirrored = compare(first, second), compare(first, {name: -rank for name, rank in second.items()})
    assert pairs.total == sum(first[a] < first[b] for a in first for b in first)
    assert (mirrored.same, mirrored.opposite) == (pairs.opposite, pairs.same)
    assert compare(first, first).differing == 0


def test_ties_and_invalid_verdicts_are_misses_and_hard_groups_are_counted_apart():
    easy, hard = ranked(["short"], ["longer"], ["longest"]), ranked(["longest"], ["short", "longer"])
    papers = [
        Paper(GROUP, easy, ranked(["short", "longer"], ["longest"])),
        Paper(GROUP, easy, Verdict(grader="any", error="No answer.")),
        Paper(GROUP, hard, hard),
    ]
    exam = examine(papers, "a teacher")
    assert (exam.model.valid, exam.model.identical, exam.model.pairs) == (2, 1, Pairs(same=4, undecided=4))
    assert (exam.shortest.identical, exam.shortest.pairs) == (2, Pairs(same=6, opposite=2))
    assert (exam.model_on_hard.groups, exam.model_on_hard.pairs.agreement) == (1, 1)
    assert exam.shortest_on_hard.pairs.agreement == 0
