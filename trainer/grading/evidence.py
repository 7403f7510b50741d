"""The evidence grader. It needs no model, and judges only what it can check, never how clever a fix is."""

from itertools import groupby

from trainer.agent.environment import Environment
from trainer.config import GraderConfig
from trainer.credit.tiers import tier_of
from trainer.errors import SandboxError
from trainer.grading.deductions import assess
from trainer.grading.habits import patch_habits, process_habits
from trainer.grading.scope import localisation_findings, scope_findings, separable, size_findings, unneeded_hunks
from trainer.patches import Hunk, hunks_of
from trainer.records import Assessment, Group, Verdict

NAME = "evidence"


class EvidenceGrader:
    def __init__(self, config: GraderConfig) -> None:
        self._config = config

    async def grade(self, group: Group, environment: Environment) -> Verdict:
        try:
            assessments = await self._assess(group, environment)
        except (SandboxError, OSError) as fault:
            return Verdict(grader=NAME, error=f"The tests could not be run again: {fault}")

        def merit(rollout: str) -> tuple[str, float]:
            return tier_of(assessments[rollout]), -self._weighted_score(assessments[rollout])

        ranking = tuple(tuple(tie) for _, tie in groupby(sorted(assessments, key=merit), key=merit))
        return Verdict(grader=NAME, assessments=assessments, ranking=ranking)

    async def _assess(self, group: Group, environment: Environment) -> dict[str, Assessment]:
        task = environment.task
        hunks = {
            rollout.id: [part for hunk in hunks_of(rollout.patch) for part in separable(hunk)]
            for rollout in group.scorable
        }
        common = set.intersection(*({_content(hunk) for hunk in own} for own in hunks.values()))
        sizes = [sum(hunk.size for hunk in hunks[passer.id]) for passer in group.passers]

        assessments = {}
        for passer in group.passers:
            whole = hunks[passer.id]
            own = [hunk for hunk in whole if _content(hunk) not in common]  # What all did separates nothing.
            unneeded = await unneeded_hunks(whole, environment, self._config.max_reverts)
            assessments[passer.id] = assess(
                [
                    *scope_findings(own, unneeded, task),
                    *patch_habits(own, task),
                    *localisation_findings(whole, task),
                    *size_findings(whole, sizes),
                    *process_habits(passer.turns),
                ]
            )
        return assessments

    def _weighted_score(self, assessment: Assessment) -> float:
        """Rounded, so that sums which are equal on paper tie."""
        return round(sum(getattr(self._config, f"{name}_weight") * score for name, score in assessment.scores), 9)


def _content(hunk: Hunk) -> tuple[object, ...]:
    return hunk.path, hunk.removed, hunk.added
