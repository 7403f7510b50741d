"""The learning rate of each update. Steps count from 1."""

from trainer.config import UpdateConfig


def falling_rate(first: float, step: int, steps: int) -> float:
    return first * (steps - step + 1) / steps


def reinforcement_rate(config: UpdateConfig, step: int) -> float:
    return config.learning_rate * min(step / (config.ramp_steps + 1), 1)
