"""What every grader offers, and the evidence that it may be given about a group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from rankwise.errors import AnswerError
from rankwise.records import Fault, Files, Finding, Group, Rubric, Task, Verdict
from rankwise.settings import GraderConfig

# Only a verdict's note says these things. Stored notes are searched for these words, so they must not change.
ONLY_STATIC = "only static facts were checked"
ABSTAINS = "The grader abstains"
CANNOT_READ = "The grader cannot read"


@dataclass(frozen=True)
class Facts:
    """What could be checked about each passer of a group, with no score and no rank."""

    findings: Mapping[str, Sequence[Finding]]  # By rollout id.
    note: str = ""  # What could not be checked, and why.


class Evidence(Protocol):
    """What only running a task's code can show. A caller that has a sandbox provides it: graders run nothing."""

    @property
    def task(self) -> Task:
        """The task with its files and its reference, also where they come from a repository."""

    async def facts(self, group: Group, config: GraderConfig) -> Facts:
        """All that reading and running the passers' patches shows."""

    async def run(self, files: Files, command: str, seconds: float) -> str:
        """What a shell command prints in a fresh copy of these files, and how it ends."""

    async def test(self, files: Files) -> str:
        """What the hidden tests say of these files."""


class Grader(Protocol):
    """Without `evidence`, as for imported rollouts, a grader reads the patches and transcripts alone."""

    async def grade(self, group: Group, evidence: Evidence | None, reverse: bool = False) -> Verdict:
        """Rank the passers. A fault gives a verdict with an error. `reverse` shows them in the opposite order."""

    async def mark(self, group: Group, evidence: Evidence | None, rubric: Rubric) -> Verdict:
        """Judge each passer alone against a rubric."""

    async def write_rubric(self, group: Group, evidence: Evidence | None) -> Rubric:
        """Say what sets the better rollouts apart. Raises RankwiseError."""


class NoRubricError(AnswerError):
    def __init__(self, message: str, fault: Fault) -> None:
        super().__init__(message)
        self.fault: Fault = fault
