"""How close a taught grader comes to its teacher, beside a baseline in which the shortest patch wins."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankwise.credit.agreement import Pairs, Ranks, compare, ranks_of
from rankwise.diffs import lines_changed
from rankwise.records import Group, Verdict
from trainer.records.events import Exam, ExamResult


@dataclass(frozen=True)
class ExamGroup:
    """A held-out group, with the verdicts of the teacher and of the grader that is being taught."""

    group: Group
    teacher: Verdict
    student: Verdict

    @property
    def sizes(self) -> dict[str, int]:
        return {passer.id: lines_changed(passer.patch) for passer in self.group.passers}

    @property
    def is_hard(self) -> bool:
        """Whether no shortest patch is among the teacher's best."""
        sizes, ranks = self.sizes, ranks_of(self.teacher)
        return all(ranks[rollout] > 1 for rollout, size in sizes.items() if size == min(sizes.values()))


def examine(groups: Sequence[ExamGroup], teacher: str) -> Exam:
    hard = [one for one in groups if one.is_hard]
    return Exam(
        teacher=teacher,
        model=_of_student(groups),
        shortest=_result(groups, [one.sizes for one in groups]),
        model_on_hard=_of_student(hard),
        shortest_on_hard=_result(hard, [one.sizes for one in hard]),
    )


def _of_student(groups: Sequence[ExamGroup]) -> ExamResult:
    def inspected(verdict: Verdict) -> bool:
        results = (result for transcript in verdict.transcripts for turn in transcript.turns for result in turn.results)
        return not verdict.error and any(result.ok and result.call.name != "submit" for result in results)

    ranks = [ranks_of(one.student) for one in groups]
    return _result(groups, ranks, inspected=sum(inspected(one.student) for one in groups))


def _result(groups: Sequence[ExamGroup], given: Sequence[Ranks], inspected: int = 0) -> ExamResult:
    both = [(ranks_of(one.teacher), ranks) for one, ranks in zip(groups, given, strict=True)]
    return ExamResult(
        groups=len(groups),
        valid=sum(map(bool, given)),
        inspected=inspected,
        identical=sum(bool(ranks) and _same_order(wanted, ranks) for wanted, ranks in both),
        pairs=sum((compare(wanted, ranks) for wanted, ranks in both), Pairs()),
    )


def _same_order(first: Ranks, second: Ranks) -> bool:
    return all(pairs.same == pairs.total for pairs in (compare(first, second), compare(second, first)))
