"""Hands the loop finished groups: batches by dynamic sampling, and held-out groups for evaluation."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trainer.agent.rollouts import Agent
from trainer.records import Group, Task
from trainer.seeds import derive_seed
from trainer.tasks.mix import draw
from trainer.tasks.sources import Sourced, Split

OnProgress = Callable[[int, int], None]


@dataclass(frozen=True)
class Collection:
    batch: list[tuple[Task, Group]]
    dropped: list[Group]  # Not mixed, or more than the batch holds.

    @property
    def groups(self) -> list[Group]:
        return [group for _, group in self.batch] + self.dropped

    @property
    def mixed_share(self) -> float:
        return sum(group.kind == "mixed" for group in self.groups) / len(self.groups)


class Collector:
    def __init__(self, agent: Agent, split: Split) -> None:
        self._agent = agent
        self._split = split
        self._config = agent.config

    async def collect(self, version: int, tasks_drawn: int, acceptance: float, on_progress: OnProgress) -> Collection:
        """Draw rounds of groups, sized by the recent `acceptance`, until the batch is full or the draws run out."""
        sampling = self._config.sampling
        usable = {"mixed"} if sampling.mixed_only else {"mixed", "all_pass", "all_fail"}
        batch: list[tuple[Task, Group]] = []
        dropped: list[Group] = []
        drawn = 0
        while (missing := sampling.groups_per_step - len(batch)) and drawn < sampling.max_draws:
            on_progress(len(batch), sampling.groups_per_step)
            hopeful = (len(batch) + 4 * acceptance) / (drawn + 4)  # As if four groups had been seen at that rate.
            count = math.ceil(missing / max(hopeful, 0.1)) if sampling.mixed_only else missing
            start = tasks_drawn + drawn
            items = draw(self._split.train, start, min(count, sampling.max_draws - drawn), self._config.seed)
            seeds = [derive_seed(self._config.seed, "train", start + index) for index in range(len(items))]
            for item, group in zip(items, await self._sample(items, seeds, sampling.group_size, version), strict=True):
                if group.kind in usable and len(batch) < sampling.groups_per_step:
                    batch.append((item.task, group))
                else:
                    dropped.append(group)
            drawn += len(items)
        return Collection(batch, dropped)

    async def evaluate(self, version: int, on_progress: OnProgress) -> list[Group]:
        """The same tasks with the same seeds each time, so that two evaluations differ by the policy alone."""
        items = self._split.held_out[: self._config.evaluation.tasks]
        seeds = [derive_seed(self._config.seed, "evaluation", index) for index in range(len(items))]
        on_progress(0, len(items))
        return await self._sample(items, seeds, self._config.evaluation.samples, version, on_progress)

    async def _sample(
        self,
        items: Sequence[Sourced],
        seeds: Sequence[int],
        size: int,
        version: int,
        on_progress: OnProgress | None = None,
    ) -> list[Group]:
        slots = asyncio.Semaphore(max(1, self._config.sampling.concurrent_rollouts // size))
        done = 0

        async def sample(item: Sourced, seed: int) -> Group:
            nonlocal done
            async with slots:
                group = await self._agent.sample_group(item.task, item.source, size, seed, version)
            done += 1
            if on_progress:
                on_progress(done, len(items))
            return group

        return await asyncio.gather(*map(sample, items, seeds))


def explain_empty_batch(groups: Sequence[Group], drawn: int) -> str:
    """Why none of the last `drawn` groups could be learned from, judging by the latest of them, and what to try."""
    kinds = Counter(group.kind for group in groups)
    summary = (
        f"None of the last {drawn} groups had both passes and failures. In this step, {kinds['all_fail']} all failed, "
        f"{kinds['all_pass']} all passed and {kinds['broken']} were broken."
    )
    match kinds.most_common(1)[0][0]:
        case "broken":
            fault = next(group for group in groups if group.kind == "broken").rollouts[0].test_output
            return f"{summary} The rollouts could not be run. {fault}"
        case "all_pass":
            return (
                f"{summary} The tasks are too easy for this model. Try harder tasks, a higher sampling.temperature, "
                "a larger sampling.group_size or more sampling.max_draws."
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
