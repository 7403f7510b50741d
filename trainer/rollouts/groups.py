"""The trainer's side of making a group. It asks a runner, and adds what never leaves the trainer's process."""

from dataclasses import dataclass, replace

from rankwise.records import Rollout, Task, Tokens
from rankwise.seeds import derive_seed
from trainer.config import HarnessConfig, RunConfig
from trainer.cpus import Offload
from trainer.plugins import terms_of
from trainer.rollouts.proxy import PolicyProxy
from trainer.rollouts.runner import FinishedGroup, GroupRequest, RolloutRequest, Runner
from trainer.tasks.loading import SourcedTask


@dataclass(frozen=True)
class GroupMaker:
    runner: Runner
    proxy: PolicyProxy
    offload: Offload
    config: RunConfig

    async def make(
        self, item: SourcedTask, size: int, seed: int, version: int, harness: HarnessConfig | None = None
    ) -> FinishedGroup:
        """Each scored rollout gets its token ids from the proxy, and its reward terms from the plug-ins."""
        seeds = [derive_seed(seed, number) for number in range(1, size + 1)]
        with self.proxy.keys(seeds) as recorders:
            wanted = tuple(
                RolloutRequest(id=f"r{number}", seed=recorder.seed, key=key)
                for number, (key, recorder) in enumerate(recorders.items(), 1)
            )
            request = GroupRequest(
                task=item.task,
                source=item.source,
                policy_version=version,
                limits=self.config.agent,
                harness=harness,
                rollouts=wanted,
            )
            finished = await self.runner.run(request)
        task = finished.evidence.task if finished.evidence else item.task
        rollouts = [
            await self._completed(rollout, recorder.tokens, task) if rollout.is_scored else rollout
            for rollout, recorder in zip(finished.group.rollouts, recorders.values(), strict=True)
        ]
        return replace(finished, group=finished.group.model_copy(update={"rollouts": tuple(rollouts)}))

    async def _completed(self, rollout: Rollout, tokens: Tokens, task: Task) -> Rollout:
        rollout = rollout.model_copy(update={"tokens": tokens})
        if names := self.config.credit.terms:
            return rollout.model_copy(update={"terms": await self.offload(terms_of, names, task, rollout)})
        return rollout
