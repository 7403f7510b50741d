"""What an agent's settings depend on."""

import math
from dataclasses import dataclass

from trainer.config import AgentConfig

_LONGEST_WAIT = 10**6  # Timers overflow.


@dataclass(frozen=True)
class Conditions:
    limits: AgentConfig
    command_seconds: float
    has_tools: bool  # Whether the model's chat template has tool calls.

    @property
    def reply_seconds(self) -> int:
        """How long to wait for the policy. A busy sampler may take all of the rollout's time, and that is no fault."""
        return math.ceil(min(self.limits.max_seconds + 60, _LONGEST_WAIT))
