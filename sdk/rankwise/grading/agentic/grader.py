"""The agentic grader: a model that inspects a group with tools, then submits an answer, which is validated."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from rankwise.errors import RankwiseError
from rankwise.grading.agentic.answers import parse_marks, parse_verdict
from rankwise.grading.agentic.prompts import MARKING, RANKING, RUBRIC_WRITING, system_prompt
from rankwise.grading.agentic.session import Answer, GraderModel, SessionResult, run_session
from rankwise.grading.agentic.workspace import GraderWorkspace, draw_aliases
from rankwise.grading.facts import STATIC_NOTE, gather_facts
from rankwise.grading.protocol import Evidence, Facts, NoRubricError
from rankwise.records import Finding, Group, Rollout, Rubric, Verdict
from rankwise.rubrics import parse_rubric
from rankwise.seeds import derive_seed
from rankwise.settings import GraderConfig


class AgenticGrader:
    def __init__(self, model: GraderModel, config: GraderConfig, seed: int, concurrency: int) -> None:
        self._model = model
        self._config = config
        self._seed = seed
        self._concurrency = asyncio.Semaphore(concurrency)

    async def grade(self, group: Group, evidence: Evidence | None, reverse: bool = False) -> Verdict:
        async def rank(facts: Facts) -> Verdict:
            workspace = self._workspace(group, evidence, facts, reverse)
            read_answer = partial(parse_verdict, workspace.passers)
            result = await self._ask(system_prompt(RANKING, self._config), workspace, read_answer)
            verdict = result.answer or Verdict(grader="", error=result.error, fault=result.fault)
            return verdict.model_copy(update={"transcripts": (result.transcript,)})

        return await self._judge(group, evidence, rank, alone=False)

    async def mark(self, group: Group, evidence: Evidence | None, rubric: Rubric) -> Verdict:
        async def mark_one(passer: Rollout, facts: Facts) -> SessionResult[tuple[Finding, ...]]:
            workspace = self._workspace(group.model_copy(update={"rollouts": (passer,)}), evidence, facts)
            read_answer = partial(parse_marks, rubric, passer)
            return await self._ask(system_prompt(MARKING, self._config, rubric), workspace, read_answer)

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
        workspace = self._workspace(group, evidence, await gather_facts(group, evidence, self._config))
        prompt = system_prompt(RUBRIC_WRITING, self._config)
        result = await self._ask(prompt, workspace, lambda text, _: parse_rubric(text))
        if result.answer is None:
            raise NoRubricError(result.error, result.fault)
        return result.answer

    async def _judge(
        self, group: Group, evidence: Evidence | None, judge: Callable[[Facts], Awaitable[Verdict]], alone: bool
    ) -> Verdict:
        """Gathers the facts for `judge`, and completes its verdict with the grader's name and the time taken."""
        started = time.monotonic()
        try:
            verdict = await judge(await gather_facts(group, evidence, self._config, alone))
        except (RankwiseError, OSError) as fault:
            verdict = Verdict(grader="", error=f"The group could not be inspected: {fault}")
        seconds, note = time.monotonic() - started, "" if evidence else STATIC_NOTE
        return verdict.model_copy(update={"grader": self._config.label, "note": note, "seconds": seconds})

    def _workspace(
        self, group: Group, evidence: Evidence | None, facts: Facts, reverse: bool = False
    ) -> GraderWorkspace:
        aliases, task = draw_aliases(group, self._seed, reverse), evidence.task if evidence else None
        return GraderWorkspace(group, aliases, facts, task, evidence, self._config.max_output_chars)

    async def _ask(
        self, prompt: str, workspace: GraderWorkspace, read_answer: Callable[[str, int], Answer]
    ) -> SessionResult[Answer]:
        opening = workspace.opening
        async with self._concurrency:
            session = self._model.open_session(prompt, opening, derive_seed(self._seed, opening))
            return await run_session(session, workspace, read_answer, self._config)
