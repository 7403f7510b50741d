"""An ablation: a passer's factor lowers its reward, so the advantages of failures change too."""

from collections.abc import Sequence

from rankwise.credit.advantages import centre
from rankwise.credit.method import Advantages, Method, ScoredRollout
from rankwise.settings import CreditConfig


def advantages(group: Sequence[ScoredRollout], config: CreditConfig) -> Advantages:
    return Advantages(centre([one.discounted(one.factor or 1) for one in group]))


METHOD = Method(advantages)
