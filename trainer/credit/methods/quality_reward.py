"""An ablation: a passer's factor lowers its reward, so the advantages of failures change too."""

from collections.abc import Sequence

from rankwise.credit.advantages import centre
from rankwise.settings import CreditConfig
from trainer.credit.methods import Advantages, Method, ScoredRollout


def advantages(group: Sequence[ScoredRollout], config: CreditConfig) -> Advantages:
    return Advantages(centre([one.discounted(one.factor or 1) for one in group]))


METHOD = Method(advantages)
