"""Tokens in, tokens out. A sampler never sees text."""

from dataclasses import dataclass
from typing import Protocol


class Family:
    """Marks requests that start alike, such as the turns of one group. What is cached for them lives as long as it."""


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]
    max_tokens: int
    stop_ids: frozenset[int]
    seed: int
    family: Family


@dataclass(frozen=True)
class Completion:
    ids: tuple[int, ...]  # Ends with the stop token, unless `max_tokens` cut it short.
    logprobs: tuple[float, ...]  # At the sampling temperature.
    entropies: tuple[float, ...]


class Sampler(Protocol):
    async def sample(self, request: Request) -> Completion: ...
