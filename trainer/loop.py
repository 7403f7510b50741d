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
from trainer.learning.schedules import imitation_rate, reinforcement_rate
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
        """Yields wherever the run could be saved and taken up again.

        Nothing is awaited between an update and the next yield, so a cancelled run has the weights of its last yield.
        """
        if progress.evaluated is None:
            for step in range(progress.warm_start_steps + 1, self.config.warm_start.steps + 1):
                await self._imitate(step)
                yield (progress := progress.with_(warm_start_steps=step))
            self.learner.forget_moments()

        while True:
            if self._evaluation_is_due(progress):
                yield (progress := await self._evaluate(progress))
            if progress.step >= self.config.steps:
                return
            progress, groups = await self._reinforce(progress)
            yield progress
            if progress.fruitless >= self.config.sampling.max_draws:
                yield (await self._evaluate(progress) if progress.step > 1 else progress).with_(fruitless=0)
                raise NoUsableGroupError(explain_empty_batch(groups, progress.fruitless))

    def _evaluation_is_due(self, progress: Progress) -> bool:
        scheduled = progress.step % self.config.evaluation.every == 0 or progress.step == self.config.steps
        return scheduled and progress.evaluated != progress.step

    async def _reinforce(self, progress: Progress) -> tuple[Progress, list[Group]]:
        version = progress.step
        with self.reporter.phase("sampling", version) as on_progress:
            collection = await self.collector.collect(version, progress.tasks_drawn, progress.acceptance, on_progress)
        with self.reporter.phase("grading", version):
            graded = await asyncio.gather(*(self._grade(task, group) for task, group in collection.batch))
        with self.reporter.phase("updating", version):
            rows = [row for item in graded if item.credit.teaches for row in rows_of(item.group, item.credit)]
            update = self.learner.update(rows, reinforcement_rate(self.config.update, version + 1)) if rows else None
        self.reporter.stepped(version + 1, collection, graded, update)
        return progress.after_step(len(collection.groups), collection.mixed_share, bool(rows)), collection.groups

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
        for (task, _), played in zip(batch, replays, strict=True):
            if played.fault:
                self.reporter.warn(f"A demonstration of {task.id} is skipped: {played.fault}")
        if not (rows := [Row(played.ids, played.trained) for played in replays if not played.fault]):
            raise TaskError(f"No demonstration of warm-start step {step} can be used. The first: {replays[0].fault}")
        self.reporter.imitated(step, self.learner.imitate(rows, imitation_rate(settings, step)))

    async def _evaluate(self, progress: Progress) -> Progress:
        with self.reporter.phase("evaluating", progress.step) as on_progress:
            self.reporter.evaluated(progress.step, await self.collector.evaluate(progress.step, on_progress))
        return progress.with_(evaluated=progress.step)
