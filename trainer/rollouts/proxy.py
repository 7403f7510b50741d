"""The policy as a runner sees it. A key opens one rollout's conversation, and its token ids stay on this side."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rankwise.records import Task, Tokens
from trainer.config import AgentConfig
from trainer.rollouts.conversation import SampledConversation, prompt_for
from trainer.rollouts.rendering import Chat
from trainer.sampling import Family, Sampler


@dataclass
class _KeyRecord:
    seed: int
    family: Family
    conversation: SampledConversation | None = None


class PolicyProxy:
    def __init__(self, chat: Chat, sampler: Sampler, limits: AgentConfig) -> None:
        self.chat = chat
        self._sampler = sampler
        self._limits = limits
        self._records: dict[str, _KeyRecord] = {}

    @contextmanager
    def keys(self, seeds: Sequence[int]) -> Iterator[list[str]]:
        """A key for each rollout of one group. The keys, and all that was recorded under them, end with the block."""
        family = Family()
        records = {secrets.token_urlsafe(): _KeyRecord(seed, family) for seed in seeds}
        self._records |= records
        try:
            yield list(records)
        finally:
            for key in records:
                del self._records[key]

    def converse(self, key: str, task: Task) -> SampledConversation:
        record, chat = self._records[key], self.chat.for_task(task)
        record.conversation = SampledConversation(
            prompt_for(task, chat.syntax), chat, self._sampler, self._limits, record.seed, record.family
        )
        return record.conversation

    def tokens(self, key: str) -> Tokens | None:
        """What the model saw and sampled under this key. None if the key was never used."""
        conversation = self._records[key].conversation
        return conversation.tokens if conversation else None
