"""Applies a run's credit method to its groups: which are kept, and what each rollout of those earns."""

from dataclasses import dataclass

from rankwise.grading.protocol import Grader
from rankwise.records import Graded, Group, Rubric, Task
from trainer.config import RunConfig
from trainer.credit import assign_credit, method_named
from trainer.rollouts.runner import FinishedGroup


@dataclass(frozen=True)
class GroupJudge:
    config: RunConfig
    grader: Grader | None  # None for a method that needs no verdict.

    def keeps(self, task: Task, group: Group) -> bool:
        if not self.config.sampling.mixed_only:
            return group.kind != "broken"
        if group.kind == "all_pass" and self._rubric_of(task):
            return True
        return method_named(self.config.credit.mode).keeps(group)

    async def grade(self, task: Task, finished: FinishedGroup) -> Graded:
        group, verdict = finished.group, None
        if self.grader and group.passers and task.answer is None:  # Graders judge patches.
            if rubric := self._rubric_of(task):
                verdict = await self.grader.mark(group, finished.evidence, rubric)
            else:
                verdict = await self.grader.grade(group, finished.evidence)
        credit = assign_credit(group, verdict, self.config.credit, self.config.penalties)
        return Graded(group=group, verdict=verdict, credit=credit)

    def _rubric_of(self, task: Task) -> Rubric | None:
        return task.rubric if self.grader and self.config.grading.rubrics else None
