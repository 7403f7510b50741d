"""Groupwise Reward Synthesis: a passer's reward from its marks on a rubric."""

from collections.abc import Collection

from trainer.records import Rubric


def rubric_reward(rubric: Rubric, unmet: Collection[str]) -> float:
    """S_solution times S_behaviour. Each is the weighted share of its criteria that are met, or 1 if it has none."""
    reward = 1.0
    for letter in "SB":
        weights = {name: criterion.weight for name, criterion in rubric.criteria.items() if name[0] == letter}
        if weights:
            reward *= sum(weight for name, weight in weights.items() if name not in unmet) / sum(weights.values())
    return reward
