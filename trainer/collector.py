"""Hands the loop finished groups: batches by dynamic sampling, and held-out groups for evaluation."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Container, Sequence
from dataclasses import dataclass

from trainer.agent.rollouts import Agent
from trainer.config import RunConfig
from trainer.errors import TrainingError
from trainer.journal import OnProgress
from trainer.learning.checkpoints import Progress
from trainer.records import Group, Rubric, Task
from trainer.seeds import derive_seed
from trainer.tasks.mix import draw
from trainer.tasks.sources import Sourced, Split


@dataclass(frozen=True)
class Collection:
    batch: list[Group]
    dropped: list[Group]  # Not usable, or more than the batch holds.
    accepted: float  # The share of all groups that was usable.

    @property
    def groups(self) -> list[Group]:
        return self.batch + self.dropped

    @property
    def tokens(self) -> int:
        return sum(rollout.length for group in self.groups for rollout in group.rollouts)


def rubric_of(task: Task, config: RunConfig) -> Rubric | None:
    return task.rubric if config.grading.rubrics and config.credit.mode != "binary" else None


class Collector:
    def __init__(self, agent: Agent, split: Split, blocked: Callable[[], Container[tuple[str, str]]]) -> None:
        self._blocked = blocked
        self._agent = agent
        self._split = split
        self._config = agent.config

    async def collect(
        self, progress: Progress, on_taken: Callable[[Task, Group], None], on_progress: OnProgress
    ) -> Collection:
        """Draw rounds of groups, sized by the recent acceptance, until the batch is full or the draws run out.

        Groups are taken in the order drawn, so that quick ones are not favoured. `on_taken` hears of each at once.
        """
        sampling = self._config.sampling
        batch: list[Group] = []
        dropped: list[Group] = []
        drawn = usable = 0
        while (missing := sampling.groups_per_step - len(batch)) and drawn < sampling.max_draws:
            on_progress(len(batch), sampling.groups_per_step)
            hopeful = (len(batch) + 4 * progress.acceptance) / (drawn + 4)  # As if four groups had come at that rate.
            count = math.ceil(missing / max(hopeful, 0.1)) if sampling.mixed_only else missing
            start = progress.tasks_drawn + drawn
            items = self._draw(start, min(count, sampling.max_draws - drawn))
            seeds = [derive_seed(self._config.seed, "train", start + index) for index in range(len(items))]
            async for task, group in self._sample(items, seeds, sampling.group_size, progress.step):
                usable += (fits := self._is_usable(task, group))
                if fits and len(batch) < sampling.groups_per_step:
                    batch.append(group)
                    on_taken(task, group)
                    on_progress(len(batch), sampling.groups_per_step)
                else:
                    dropped.append(group)
            drawn += len(items)
        return Collection(batch, dropped, usable / drawn)

    async def evaluate(self, version: int, on_progress: OnProgress) -> list[Group]:
        """The same tasks with the same seeds each time, so that two evaluations differ by the policy alone."""
        items = self._split.held_out[: self._config.evaluation.tasks]
        seeds = [derive_seed(self._config.seed, "evaluation", index) for index in range(len(items))]
        groups: list[Group] = []
        on_progress(0, len(items))
        async for _, group in self._sample(items, seeds, self._config.evaluation.samples, version):
            groups.append(group)
            on_progress(len(groups), len(items))
        return groups

    def _draw(self, start: int, count: int) -> list[Sourced]:
        """Another task stands in for a blocked one, so that all other draws stay as they were."""
        blocked, seed = self._blocked(), self._config.seed
        if not (allowed := [item for item in self._split.train if (item.source, item.task.id) not in blocked]):
            raise TrainingError("Every training task is blocked. Unblock some, then resume.")
        return [
            draw(allowed, number, 1, derive_seed(seed, "stand-in"))[0]
            if (item.source, item.task.id) in blocked
            else item
            for number, item in enumerate(draw(self._split.train, start, count, seed), start)
        ]

    def _is_usable(self, task: Task, group: Group) -> bool:
        if group.kind == "all_pass" and rubric_of(task, self._config):
            return True
        return group.kind == "mixed" if self._config.sampling.mixed_only else group.kind != "broken"

    async def _sample(
        self, items: Sequence[Sourced], seeds: Sequence[int], size: int, version: int
    ) -> AsyncIterator[tuple[Task, Group]]:
        slots = asyncio.Semaphore(max(1, self._config.sampling.concurrent_rollouts // size))

        async def sample(item: Sourced, seed: int) -> tuple[Task, Group]:
            async with slots:
                return item.task, await self._agent.sample_group(item.task, item.source, size, seed, version)

        samplings = [asyncio.create_task(sample(item, seed)) for item, seed in zip(items, seeds, strict=True)]
        try:
            for sampling in samplings:
                yield await sampling
        finally:
            for sampling in samplings:
                sampling.cancel()


def explain_empty_batch(groups: Sequence[Group], drawn: int, rubrics: bool) -> str:
    """Why none of the last `drawn` groups could be learned from, judging by the latest of them, and what to try."""
    kinds = Counter(group.kind for group in groups)
    summary = (
        f"None of the last {drawn} groups had both passes and failures. In this step, {kinds['all_fail']} all failed, "
        f"{kinds['all_pass']} all passed and {kinds['broken']} were broken."
    )
    if kinds["mixed"]:
        return f"None of the last {drawn} groups left any advantage to learn from: grading zeroed every pass."
    match kinds.most_common(1)[0][0]:
        case "broken":
            fault = next(group for group in groups if group.kind == "broken").rollouts[0].test_output
            return f"{summary} The rollouts could not be run. {fault}"
        case "all_pass" if rubrics:
            return f"{summary} No rubric set their rollouts apart. Write stricter ones, or try harder tasks."
        case "all_pass":
            return (
                f"{summary} The tasks are too easy for this model. Try harder tasks, a higher sampling.temperature, "
                "a larger sampling.group_size, more sampling.max_draws, or rubrics."
            )
    reasons = Counter(rollout.stop_reason for group in groups for rollout in group.scorable)
    reason, count = reasons.most_common(1)[0]
    limits = {
        "turn_limit": "max_turns",
        "token_limit": "max_turn_tokens or agent.max_tokens",
        "time_limit": "max_seconds",
    }
    cut = (
        f" {count} of {reasons.total()} rollouts ended at a limit: see agent.{limits[reason]}."
        if reason in limits
        else ""
    )
    return (
        f"{summary} The tasks are too hard for this model. Try easier tasks, a stronger model, a warm start, "
        f"a larger sampling.group_size or more sampling.max_draws.{cut}"
    )
