"""What every grader offers. Without evidence, as for imported rollouts, nothing can be run."""

from typing import Protocol

from rankwise.errors import AnswerError
from rankwise.grading.facts import Evidence
from rankwise.records import Fault, Group, Rubric, Verdict


class NoRubricError(AnswerError):
    def __init__(self, message: str, fault: Fault) -> None:
        super().__init__(message)
        self.fault: Fault = fault


class Grader(Protocol):
    async def grade(self, group: Group, evidence: Evidence | None, reverse: bool = False) -> Verdict:
        """Rank the passers. A fault gives a verdict with an error. `reverse` shows them in the opposite order."""

    async def mark(self, group: Group, evidence: Evidence | None, rubric: Rubric) -> Verdict:
        """Judge each passer alone against a rubric."""

    async def write_rubric(self, group: Group, evidence: Evidence | None) -> Rubric:
        """Say what sets the better rollouts apart. Raises RankwiseError."""
