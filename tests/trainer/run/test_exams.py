from rankwise.credit.agreement import Pairs
from rankwise.records import Assessment, Scores, Verdict
from tests.calc import attempt
from tests.scripted import group_of
from trainer.run.jobs.exams import ExamGroup, examine

GROUP = group_of(attempt("short"), attempt("longer", {"a": "1\n"}), attempt("longest", {"a": "1\n2\n"}))


def ranked(*ties):
    assessments = {name: Assessment(scores=Scores()) for tie in ties for name in tie}
    return Verdict(grader="any", assessments=assessments, ranking=ties)


def test_ties_and_invalid_verdicts_are_misses_and_hard_groups_are_counted_apart():
    easy, hard = ranked(["short"], ["longer"], ["longest"]), ranked(["longest"], ["short", "longer"])
    groups = [
        ExamGroup(GROUP, easy, ranked(["short", "longer"], ["longest"])),
        ExamGroup(GROUP, easy, Verdict(grader="any", error="No answer.")),
        ExamGroup(GROUP, hard, hard),
    ]
    exam = examine(groups, "a teacher")
    assert (exam.model.valid, exam.model.identical, exam.model.pairs) == (2, 1, Pairs(same=4, undecided=4))
    assert (exam.shortest.identical, exam.shortest.pairs) == (2, Pairs(same=6, opposite=2))
    assert (exam.model_on_hard.groups, exam.model_on_hard.pairs.agreement) == (1, 1)
    assert exam.shortest_on_hard.pairs.agreement == 0
