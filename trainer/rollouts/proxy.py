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
class _Account:
    seed: int
    family: Family
    conversation: SampledConversation | None = None


class PolicyProxy:
    def __init__(self, chat: Chat, sampler: Sampler, limits: AgentConfig) -> None:
        self.chat = chat
        self._sampler = sampler
        self._limits = limits
        self._accounts: dict[str, _Account] = {}

    @contextmanager
    def keys(self, seeds: Sequence[int]) -> Iterator[list[str]]:
        """A key for each rollout of one group. The keys, and all that was recorded under them, end with the block."""
        family = Family()
        accounts = {secrets.token_urlsafe(): _Account(seed, family) for seed in seeds}
        self._accounts |= accounts
        try:
            yield list(accounts)
        finally:
            for key in accounts:
                del self._accounts[key]

    def converse(self, key: str, task: Task) -> SampledConversation:
        account, chat = self._accounts[key], self.chat.for_task(task)
        account.conversation = SampledConversation(
            prompt_for(task, chat.syntax), chat, self._sampler, self._limits, account.seed, account.family
        )
        return account.conversation

    def tokens(self, key: str) -> Tokens | None:
        """What the model saw and sampled under this key. None if the key was never used."""
        conversation = self._accounts[key].conversation
        return conversation.tokens if conversation else None
