"""GAGAR: advantage moves from worse passers to better ones, and the passers' sum is kept."""

from collections.abc import Sequence

from rankwise.credit.advantages import redistribute
from rankwise.settings import CreditConfig
from trainer.credit.methods import Advantages, Method, ScoredRollout


def advantages(group: Sequence[ScoredRollout], config: CreditConfig) -> Advantages:
    result = redistribute([one.reward for one in group], [one.factor for one in group], config.max_scale)
    return Advantages(result.advantages, scale=result.scale, capped=result.capped)


METHOD = Method(advantages)
