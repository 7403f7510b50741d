"""From test results and a verdict to advantages. Each file in `methods/` is one value of the setting credit.mode."""

from rankwise.credit.advantages import redistribute
from rankwise.credit.assignment import credit_by
from rankwise.records import Credit, Group, Verdict
from rankwise.settings import CreditConfig, PenaltiesConfig
from trainer.credit.methods import method_named

__all__ = ["assign_credit", "method_named", "redistribute"]


def assign_credit(
    group: Group, verdict: Verdict | None, config: CreditConfig, penalties: PenaltiesConfig = PenaltiesConfig()
) -> Credit:
    return credit_by(method_named(config.mode), group, verdict, config, penalties)
