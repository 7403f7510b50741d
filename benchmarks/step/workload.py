"""The work that every side does, and what each reports of it."""

import random
import resource
from collections.abc import Callable

from rankwise.records import Record

WORDS = ("the", "list", "sum", "of", "each", "value", "in", "a", "file", "is", "wrong", "when", "it", "has", "one")


class Workload(Record):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    lora_rank: int = 16
    prompts: int = 4
    prompt_tokens: int = 256
    samples: int = 8
    turns: int = 1
    turn_tokens: int = 64
    steps: int = 3  # The first is not timed, unless it is the only one.

    @property
    def trained_tokens(self) -> int:
        return self.prompts * self.samples * self.turns * self.turn_tokens


class Measurement(Record):
    """Times are the medians of the timed steps."""

    seconds: float
    phases: dict[str, float]
    peak_mb: float
    trained_tokens: int


def statement(number: int, tokens: int, count_tokens: Callable[[str], int]) -> str:
    """Random words, as many as make the whole prompt this long."""
    choose = random.Random(number).choice
    text = choose(WORDS)
    text += "".join(f" {choose(WORDS)}" for _ in range(tokens - count_tokens(text)))
    if count_tokens(text) != tokens:
        raise ValueError(f"No prompt of exactly {tokens} tokens can be made for this model.")
    return text


def random_rewards(samples: int, seed: object) -> list[bool]:
    """Half of a group passes, so that every rollout has an advantage and neither side can skip one."""
    return random.Random(repr(seed)).sample([index % 2 == 0 for index in range(samples)], samples)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
