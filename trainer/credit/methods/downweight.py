"""An ablation: worse passers lose advantage and nobody gains it, so the group's sum turns negative."""

from collections.abc import Sequence

from rankwise.credit.advantages import centre
from rankwise.credit.method import Advantages, Method, ScoredRollout
from rankwise.settings import CreditConfig


def advantages(group: Sequence[ScoredRollout], config: CreditConfig) -> Advantages:
    plain = centre([one.reward for one in group])
    return Advantages([advantage * (one.factor or 1.0) for advantage, one in zip(plain, group, strict=True)])


METHOD = Method(advantages)
