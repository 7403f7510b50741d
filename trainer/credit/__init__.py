"""From test results and a verdict to advantages. Pure functions: no torch, no I/O."""

from trainer.credit.advantages import Redistribution, centre, redistribute
from trainer.credit.assignment import assign_credit

__all__ = ["Redistribution", "assign_credit", "centre", "redistribute"]
