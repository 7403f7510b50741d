"""Evaluates the checkpoint in its folder, or else the untrained model, and changes no weight."""

from dataclasses import dataclass

from trainer.learning.learner import Learner
from trainer.reporting.reporter import Reporter
from trainer.rollouts.collector import Collector
from trainer.sampling import PolicySampler


@dataclass(frozen=True)
class Evaluation:
    collector: Collector
    learner: Learner  # With the run's own settings, so that the model fits wherever its training did.
    sampler: PolicySampler
    reporter: Reporter

    async def run(self, step: int) -> None:
        await self.sampler.load(self.learner)
        with self.reporter.phase("evaluating", step) as on_progress:
            self.reporter.evaluated(step, await self.collector.evaluate(step, on_progress))
