"""The method: collect mixed groups, grade their passers, assign credit, update."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from trainer.agent.demonstrations import replay
from trainer.agent.rollouts import Agent
from trainer.collector import Collector, explain_empty_batch
from trainer.config import RunConfig
from trainer.credit import assign_credit
from trainer.errors import NoUsableGroupError, TaskError
from trainer.grading.evidence import EvidenceGrader
from trainer.learning.checkpoints import Progress
from trainer.learning.learner import Learner
from trainer.learning.packing import Row, rows_of
from trainer.records import Demonstration, Group, Task
from trainer.reporter import Graded, Reporter
from trainer.tasks.mix import draw


@dataclass(frozen=True)
class Loop:
    config: RunConfig
    agent: Agent
    collector: Collector
    grader: EvidenceGrader
    learner: Learner
    reporter: Reporter
    demonstrations: list[tuple[Task, Demonstration]]

    async def train(self, progress: Progress) -> AsyncGenerator[Progress, None]:
        """Yields wherever the run could be saved and taken up again."""
        if not progress.warmed_up:
            for step in range(progress.warm_start_steps + 1, self.config.warm_start.steps + 1):
                await self._imitate(step)
                yield (progress := progress.model_copy(update={"warm_start_steps": step}))
            self.learner.forget_moments()
            await self._evaluate(step=0)
            yield (progress := progress.model_copy(update={"warmed_up": True}))

        while progress.step < self.config.steps:
            progress = await self._reinforce(progress)
            if progress.step % self.config.evaluation.every == 0 or progress.step == self.config.steps:
                await self._evaluate(progress.step)
            yield progress

    async def _reinforce(self, progress: Progress) -> Progress:
        version = progress.step
        with self.reporter.phase("sampling", version) as on_progress:
            collection = await self.collector.collect(version, progress.tasks_drawn, progress.acceptance, on_progress)
        with self.reporter.phase("grading", version):
            graded = await asyncio.gather(*(self._grade(task, group) for task, group in collection.batch))
        with self.reporter.phase("updating", version):
            rows = [row for item in graded if item.credit.teaches for row in rows_of(item.group, item.credit)]
            update = self.learner.update(rows) if rows else None
        self.reporter.stepped(version + 1, collection, graded, update)

        if not collection.batch:
            raise NoUsableGroupError(explain_empty_batch(collection.groups))
        return progress.after_step(len(collection.groups), collection.mixed_share)

    async def _grade(self, task: Task, group: Group) -> Graded:
        verdict = None
        if group.passers and self.config.credit.mode != "binary":
            verdict = await self.grader.grade(group, self.agent.environment(task))
        return Graded(group, verdict, assign_credit(group, verdict, self.config.credit))

    async def _imitate(self, step: int) -> None:
        settings = self.config.warm_start
        self.reporter.imitating(step, settings.steps)
        batch = draw(self.demonstrations, (step - 1) * settings.batch_size, settings.batch_size, self.config.seed)
        replays = await asyncio.gather(*(replay(self.agent, task, demonstration) for task, demonstration in batch))
        rows = [Row(ids, trained) for ids, trained in replays if trained]
        if not rows:
            raise TaskError(
                f"No demonstration of warm-start step {step} has a turn to train on within agent.max_tokens."
            )
        self.reporter.imitated(step, self.learner.imitate(rows, settings.learning_rate))

    async def _evaluate(self, step: int) -> None:
        with self.reporter.phase("evaluating", step) as on_progress:
            self.reporter.evaluated(step, await self.collector.evaluate(step, on_progress))
