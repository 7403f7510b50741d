"""The policy as a runner sees it. A key opens one rollout's conversation, and its token ids stay on this side."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rankwise.records import Task
from trainer.config import AgentConfig
from trainer.rollouts.conversation import Recorder, SampledConversation, prompt_for
from trainer.rollouts.rendering import Chat
from trainer.sampling import Family, Sampler


class PolicyProxy:
    def __init__(self, chat: Chat, sampler: Sampler, limits: AgentConfig) -> None:
        self.chat = chat
        self._sampler = sampler
        self._limits = limits
        self._recorders: dict[str, Recorder] = {}

    @contextmanager
    def keys(self, seeds: Sequence[int]) -> Iterator[dict[str, Recorder]]:
        """A key for each rollout of one group, with what is sampled under it. The keys end with the block."""
        family = Family()
        recorders = {secrets.token_urlsafe(): Recorder(self._sampler, seed, family) for seed in seeds}
        self._recorders |= recorders
        try:
            yield recorders
        finally:
            for key in recorders:
                self._recorders.pop(key).is_closed = True

    def converse(self, key: str, task: Task) -> SampledConversation:
        """A second conversation under one key forks that rollout's tokens."""
        chat = self.chat.for_task(task)
        return SampledConversation(prompt_for(task, chat.syntax), chat, self._limits, self._recorders[key])
