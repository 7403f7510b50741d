"""Plain GRPO without division by the deviation: every passer earns the same, and nothing is graded."""

from collections.abc import Sequence

from rankwise.credit.advantages import centre
from rankwise.credit.method import Advantages, Method, ScoredRollout
from rankwise.settings import CreditConfig


def advantages(group: Sequence[ScoredRollout], config: CreditConfig) -> Advantages:
    return Advantages(centre([one.reward for one in group]))


METHOD = Method(advantages, needs_verdict=False)
