"""The agentic grader: a model that inspects a group with tools, then submits an answer, which is validated."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic

from rankwise.errors import RankwiseError
from rankwise.grading.agentic.answers import parse_marks, parse_verdict
from rankwise.grading.agentic.briefs import marking_brief, ranking_brief, rubric_brief
from rankwise.grading.agentic.dossier import Dossier, shuffled
from rankwise.grading.agentic.inspection import Answer, Inspection
from rankwise.grading.agentic.session import Model, explain_no_answer, run_session, transcribe
from rankwise.grading.facts import STATIC_NOTE, Evidence, Facts, gather_facts
from rankwise.grading.protocol import NoRubricError
from rankwise.records import Fault, Finding, Group, Rollout, Rubric, Transcript, Verdict
from rankwise.rubrics import parse_rubric
from rankwise.seeds import derive_seed
from rankwise.settings import GraderConfig


@dataclass(frozen=True)
class _Result(Generic[Answer]):
    answer: Answer | None
    error: str
    fault: Fault
    transcript: Transcript


class AgenticGrader:
    def __init__(self, model: Model, config: GraderConfig, seed: int, concurrency: int) -> None:
        self._model = model
        self._config = config
        self._seed = seed
        self._seats = asyncio.Semaphore(concurrency)

    async def grade(self, group: Group, evidence: Evidence | None, reverse: bool = False) -> Verdict:
        async def rank(facts: Facts) -> Verdict:
            dossier = self._dossier(group, evidence, facts, reverse)
            result = await self._ask(
                ranking_brief(self._config),
                dossier,
                evidence,
                lambda text, commands: parse_verdict(text, dossier.passers, commands),
            )
            verdict = result.answer or Verdict(grader="", error=result.error, fault=result.fault)
            return verdict.model_copy(update={"transcripts": (result.transcript,)})

        return await self._judge(group, evidence, rank, alone=False)

    async def mark(self, group: Group, evidence: Evidence | None, rubric: Rubric) -> Verdict:
        async def mark_one(passer: Rollout, facts: Facts) -> _Result[tuple[Finding, ...]]:
            return await self._ask(
                marking_brief(self._config, rubric),
                self._dossier(group.model_copy(update={"rollouts": (passer,)}), evidence, facts),
                evidence,
                lambda text, commands: parse_marks(text, rubric, passer, commands),
            )

        async def mark_all(facts: Facts) -> Verdict:
            results = await asyncio.gather(*(mark_one(passer, facts) for passer in group.passers))
            worst = max(results, key=lambda result: (result.fault == "lasting", bool(result.error)))
            return Verdict(
                grader="",
                rubric=rubric,
                unmet={one.id: result.answer or () for one, result in zip(group.passers, results, strict=True)},
                error=worst.error,
                fault=worst.fault,
                transcripts=tuple(result.transcript for result in results),
            )

        return await self._judge(group, evidence, mark_all, alone=True)

    async def write_rubric(self, group: Group, evidence: Evidence | None) -> Rubric:
        dossier = self._dossier(group, evidence, await gather_facts(group, evidence, self._config))
        result = await self._ask(rubric_brief(self._config), dossier, evidence, lambda text, _: parse_rubric(text))
        if result.answer is None:
            raise NoRubricError(result.error, result.fault)
        return result.answer

    async def _judge(
        self, group: Group, evidence: Evidence | None, judge: Callable[[Facts], Awaitable[Verdict]], alone: bool
    ) -> Verdict:
        started = time.monotonic()
        try:
            verdict = await judge(await gather_facts(group, evidence, self._config, alone))
        except (RankwiseError, OSError) as fault:
            verdict = Verdict(grader="", error=f"The group could not be inspected: {fault}")
        signature = {"grader": self._config.label, "note": "" if evidence else STATIC_NOTE}
        return verdict.model_copy(update=signature | {"seconds": time.monotonic() - started})

    def _dossier(self, group: Group, evidence: Evidence | None, facts: Facts, reverse: bool = False) -> Dossier:
        return Dossier.of(group, evidence.task if evidence else None, facts, shuffled(group, self._seed, reverse))

    async def _ask(
        self, brief: str, dossier: Dossier, evidence: Evidence | None, read_answer: Callable[[str, int], Answer]
    ) -> _Result[Answer]:
        inspection = Inspection(dossier, evidence, read_answer, self._config.max_output_chars)
        async with self._seats:
            sitting = self._model.open_session(brief, dossier.opening, derive_seed(self._seed, dossier.opening))
            episode = await run_session(sitting, inspection, self._config)
        error = explain_no_answer(sitting, inspection, episode) if inspection.answer is None else ""
        return _Result(inspection.answer, error, sitting.fault_kind, transcribe(sitting, inspection, episode))
