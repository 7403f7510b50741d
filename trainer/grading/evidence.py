"""The evidence grader. It needs no model, and judges only what it can check, never how clever a fix is."""

import time
from itertools import groupby

from trainer.agent.environment import Environment
from trainer.config import GraderConfig
from trainer.credit.tiers import tier_of
from trainer.errors import RankwiseError
from trainer.grading.deductions import DEDUCTIONS, assess
from trainer.grading.facts import STATIC_NOTE, Facts, gather_facts
from trainer.records import Criterion, Group, Rubric, Verdict


class EvidenceGrader:
    def __init__(self, config: GraderConfig) -> None:
        self._config = config

    async def grade(self, group: Group, environment: Environment | None, reverse: bool = False) -> Verdict:
        """The order of the rollouts plays no part."""
        return await self._grade(group, environment, alone=False)

    async def _grade(self, group: Group, environment: Environment | None, alone: bool) -> Verdict:
        started = time.monotonic()
        try:
            facts = await gather_facts(group, environment, self._config.max_reverts, alone)
        except (RankwiseError, OSError) as fault:
            return Verdict(grader=self._config.label, error=f"The facts could not be gathered: {fault}")
        note = "" if environment else STATIC_NOTE
        return self.weigh(facts).model_copy(update={"note": note, "seconds": time.monotonic() - started})

    def weigh(self, facts: Facts) -> Verdict:
        assessments = {rollout: assess(findings) for rollout, findings in facts.items()}

        def merit(rollout: str) -> tuple[str, float]:
            weighted = sum(self._config.weights[name] * score for name, score in assessments[rollout].scores)
            return tier_of(assessments[rollout]), -round(weighted, 9)  # So that sums which are equal on paper tie.

        ranking = tuple(tuple(tie) for _, tie in groupby(sorted(assessments, key=merit), key=merit))
        return Verdict(grader=self._config.label, assessments=assessments, ranking=ranking)

    async def mark(self, group: Group, environment: Environment | None, rubric: Rubric) -> Verdict:
        graded = await self._grade(group, environment, alone=True)
        unmet = {
            rollout: tuple(
                finding.model_copy(update={"kind": name})
                for name, criterion in rubric.criteria.items()
                for finding in assessment.findings
                if finding.kind == criterion.habit
            )
            for rollout, assessment in graded.assessments.items()
        }
        unjudged = ", ".join(name for name, criterion in rubric.criteria.items() if not criterion.habit)
        note = (
            f"{graded.note} Only an agentic grader can judge {unjudged}, counted as met." if unjudged else graded.note
        )
        changes = {"assessments": {}, "ranking": (), "rubric": rubric, "unmet": unmet, "note": note.strip()}
        return graded.model_copy(update=changes)

    async def write_rubric(self, group: Group, environment: Environment | None) -> Rubric:
        """A criterion for each habit that a passer showed, and for the commonest, weighted by what each costs."""
        facts = await gather_facts(group, environment, self._config.max_reverts, alone=True)
        seen = {finding.kind for findings in facts.values() for finding in findings}
        parts: dict[str, list[Criterion]] = {"solution": [], "behaviour": []}
        for habit, deduction in DEDUCTIONS.items():
            if habit in seen or habit in ("unneeded_change", "stray_file", "edited_tests"):
                criterion = Criterion(text=deduction.virtue, weight=sum(deduction.points.values()), habit=habit)
                parts["behaviour" if deduction.of_process else "solution"].append(criterion)
        return Rubric.model_validate(parts)
