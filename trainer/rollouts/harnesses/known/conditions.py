"""What an agent's settings depend on."""

from dataclasses import dataclass

from trainer.config import AgentConfig


@dataclass(frozen=True)
class Conditions:
    limits: AgentConfig
    command_seconds: float
    has_tools: bool  # Whether the model's chat template has tool calls.
