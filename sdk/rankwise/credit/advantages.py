"""The arithmetic of one group."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

from rankwise.settings import CreditConfig


@dataclass(frozen=True)
class Redistribution:
    advantages: list[float]
    scale: float | None  # λ, or None when the passers had no advantage to share out.
    capped: bool


def centre(values: Sequence[float]) -> list[float]:
    """Subtract the mean, which is exact: equal values give zeros. Nothing is divided by the standard deviation."""
    baseline = mean(values) if values else 0.0
    return [value - baseline for value in values]


def redistribute(
    rewards: Sequence[float], factors: Sequence[float | None], max_scale: float = CreditConfig().max_scale
) -> Redistribution:
    """Move advantage from worse passers to better ones. A failure's factor is None.

    With rewards of 0 and 1, the passers' sum is kept and failures do not move, unless `max_scale` binds.
    """
    advantages = centre(rewards)
    pairs = list(zip(advantages, factors, strict=True))
    passers = [(max(advantage, 0.0), factor) for advantage, factor in pairs if factor is not None]
    weighted = sum(factor * advantage for advantage, factor in passers)
    if weighted == 0:
        return Redistribution(advantages, scale=None, capped=False)

    needed = sum(advantage for advantage, _ in passers) / weighted
    scale = min(needed, max_scale)
    moved = [advantage if factor is None else scale * factor * max(advantage, 0.0) for advantage, factor in pairs]
    return Redistribution(centre(moved), scale, capped=needed > max_scale)
