"""The learning rate of each update. Steps count from 1."""

from trainer.config import UpdateConfig, WarmStartConfig


def imitation_rate(config: WarmStartConfig, step: int) -> float:
    return config.learning_rate * (config.steps - step + 1) / config.steps


def reinforcement_rate(config: UpdateConfig, step: int) -> float:
    return config.learning_rate * min(step / (config.ramp_steps + 1), 1)
