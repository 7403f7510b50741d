"""The evidence grader. It needs no model, and judges only what it can check, never how clever a fix is."""

import time

from rankwise.credit.agreement import ties_by
from rankwise.credit.tiers import tier_of
from rankwise.errors import RankwiseError
from rankwise.grading.deductions import DEDUCTIONS, assess
from rankwise.grading.facts import gather_facts
from rankwise.grading.protocol import Evidence, Facts
from rankwise.records import Criterion, Group, Rubric, Verdict
from rankwise.settings import GraderConfig

_TIE = "No evidence tells the passers apart, so they tie."
_IN_EVERY_RUBRIC = ("unneeded_change", "stray_file", "edited_tests")  # The commonest habits.


class EvidenceGrader:
    def __init__(self, config: GraderConfig) -> None:
        self._config = config

    async def grade(self, group: Group, evidence: Evidence | None, reverse: bool = False) -> Verdict:
        """The order of the rollouts plays no part."""
        return await self._grade(group, evidence, alone=False)

    def weigh(self, facts: Facts) -> Verdict:
        assessments = {rollout: assess(findings) for rollout, findings in facts.findings.items()}

        def sort_key(rollout: str) -> tuple[str, bool, float]:
            """Within a tier, a patch that is shown to be wrong comes last, whatever the weights are."""
            assessment = assessments[rollout]
            weighted = sum(self._config.weights[name] * score for name, score in assessment.scores)
            # Rounded, so that sums which are equal on paper tie.
            return tier_of(assessment), "regression" in assessment.flags, -round(weighted, 9)

        ranking = ties_by({rollout: sort_key(rollout) for rollout in assessments})
        is_tie = len(assessments) > 1 and len(ranking) == 1
        note = f"{facts.note} {_TIE}".strip() if is_tie else facts.note
        return Verdict(grader=self._config.label, assessments=assessments, ranking=ranking, note=note)

    async def mark(self, group: Group, evidence: Evidence | None, rubric: Rubric) -> Verdict:
        graded = await self._grade(group, evidence, alone=True)
        unmet = {
            rollout: tuple(
                finding.model_copy(update={"kind": name})
                for name, criterion in rubric.criteria.items()
                for finding in assessment.findings
                if finding.kind == criterion.habit
            )
            for rollout, assessment in graded.assessments.items()
        }
        note = graded.note
        if unjudged := ", ".join(name for name, criterion in rubric.criteria.items() if not criterion.habit):
            note += f" Only an agentic grader can judge {unjudged}, counted as met."
        changes = {"assessments": {}, "ranking": (), "rubric": rubric, "unmet": unmet, "note": note.strip()}
        return graded.model_copy(update=changes)

    async def write_rubric(self, group: Group, evidence: Evidence | None) -> Rubric:
        """A criterion for each habit that a passer showed, and for the commonest, weighted by what each costs."""
        facts = await gather_facts(group, evidence, self._config, alone=True)
        seen = {finding.kind for findings in facts.findings.values() for finding in findings}
        parts: dict[str, list[Criterion]] = {"solution": [], "behaviour": []}
        for habit, deduction in DEDUCTIONS.items():
            if habit in seen or habit in _IN_EVERY_RUBRIC:
                criterion = Criterion(text=deduction.criterion, weight=sum(deduction.points.values()), habit=habit)
                parts["behaviour" if deduction.of_process else "solution"].append(criterion)
        return Rubric.model_validate(parts)

    async def _grade(self, group: Group, evidence: Evidence | None, alone: bool) -> Verdict:
        started = time.monotonic()
        try:
            facts = await gather_facts(group, evidence, self._config, alone)
        except Exception as fault:  # No patch may end a run. Fallbacks are counted, and too many of them pause it.
            cause = str(fault) if isinstance(fault, RankwiseError | OSError) else repr(fault)
            return Verdict(grader=self._config.label, error=f"The facts could not be gathered: {cause}")
        return self.weigh(facts).model_copy(update={"seconds": time.monotonic() - started})
