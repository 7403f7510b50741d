"""What every grader offers. Without an environment, as for imported rollouts, nothing can be run."""

from typing import Protocol

from trainer.agent.environment import Environment
from trainer.records import Group, Rubric, Verdict


class Grader(Protocol):
    async def grade(self, group: Group, environment: Environment | None, reverse: bool = False) -> Verdict:
        """Rank the passers. A fault gives a verdict with an error. `reverse` shows them in the opposite order."""

    async def mark(self, group: Group, environment: Environment | None, rubric: Rubric) -> Verdict:
        """Judge each passer alone against a rubric."""

    async def write_rubric(self, group: Group, environment: Environment | None) -> Rubric:
        """Say what sets the better rollouts apart. Raises RankwiseError."""
