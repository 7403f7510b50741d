"""A rollout's sampled tokens, each shaded by its log-probability or its entropy."""

from bisect import bisect
from dataclasses import dataclass
from itertools import islice

from dashboard.rollouts import tokens
from dashboard.rollouts.models import TokenArrays

OVERLAYS = {"logprob": "Log-probability", "entropy": "Entropy"}
SHADES = (0.05, 0.3, 0.7, 1.5, 3)  # In nats: where each darker shade starts.


@dataclass(frozen=True)
class Token:
    text: str
    value: float

    @property
    def shade(self) -> int:
        return bisect(SHADES, abs(self.value))


def tokens_by_turn(rollout_id: int, overlay: str) -> list[list[Token]]:
    """Empty for a rollout without a record of its tokens."""
    if not (stored := TokenArrays.objects.filter(pk=rollout_id).first()):
        return []
    record = tokens.unpack(bytes(stored.blob))
    shaded = map(Token, record.texts, record.logprobs if overlay == "logprob" else record.entropies)
    return [list(islice(shaded, end - start)) for start, end in record.spans] if record.texts else []
