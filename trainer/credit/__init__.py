"""From test results and a verdict to advantages. Each file in `methods/` is one value of the setting credit.mode."""

from rankwise.credit.advantages import redistribute
from trainer.credit.assignment import assign_credit
from trainer.credit.methods import method_named

__all__ = ["assign_credit", "method_named", "redistribute"]
