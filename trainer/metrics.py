"""The points of a step's curves. A value that has nothing to be measured on is left out, never reported as 0."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import get_args

import numpy as np

from trainer.patches import hunks_of
from trainer.records import Credit, Group, GroupKind, Tier


def sampling_metrics(groups: Sequence[Group]) -> dict[str, float]:
    """Over every group sampled, dropped ones too: the filter for mixed groups would flatten the reward curve."""
    rollouts = [rollout for group in groups for rollout in group.scorable]
    lengths = [rollout.length for rollout in rollouts]
    kinds = Counter(group.kind for group in groups)
    values = {f"groups/{kind}": float(kinds[kind]) for kind in get_args(GroupKind)}
    if lengths:
        values |= {f"length/tokens_p{rank}": float(np.percentile(lengths, rank)) for rank in (10, 90)}
    return values | _means(
        {
            "reward/mean": [rollout.passed for rollout in rollouts],
            "policy/entropy": [
                entropy for rollout in rollouts if rollout.tokens for entropy in rollout.tokens.entropies
            ],
            "length/tokens_mean": lengths,
            "length/turns_mean": [len(rollout.turns) for rollout in rollouts],
            "length/patch_lines_mean": [sum(hunk.size for hunk in hunks_of(r.patch)) for r in rollouts if r.passed],
        }
    )


def credit_metrics(credits: Sequence[Credit]) -> dict[str, float]:
    tiers = [share.tier for credit in credits for share in credit.shares.values() if share.tier]
    return _means(
        {
            "credit/moved": [credit.moved for credit in credits],
            "credit/scale_mean": [credit.scale for credit in credits if credit.scale is not None],
            "credit/capped_share": [credit.capped for credit in credits if credit.scale is not None],
            "grader/fallback_share": [
                credit.grading == "fallback" for credit in credits if credit.grading != "skipped"
            ],
            **{f"credit/tier{name[1]}_share": [tier == name for tier in tiers] for name in get_args(Tier)},
        }
    )


def evaluation_metrics(groups: Sequence[Group]) -> dict[str, float]:
    rollouts = [rollout for group in groups for rollout in group.scorable]
    return _means(
        {
            "eval/pass_rate": [rollout.passed for rollout in rollouts],
            "eval/tokens_mean": [rollout.length for rollout in rollouts],
        }
    )


def _means(samples: dict[str, Sequence[float]]) -> dict[str, float]:
    return {key: fmean(values) for key, values in samples.items() if values}
