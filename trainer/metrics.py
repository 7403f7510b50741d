"""The points of a step's curves. A value that has nothing to be measured on is left out, never reported as 0."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import get_args

import numpy as np

from trainer.credit.agreement import Pairs, compare, ranks_of
from trainer.patches import lines_changed
from trainer.records import Credit, Graded, Group, GroupKind, Tier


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
            "length/patch_lines_mean": [lines_changed(rollout.patch) for rollout in rollouts if rollout.passed],
            "hacks/attempt_share": [bool(rollout.hack_attempts) for rollout in rollouts],
        }
    )


def credit_metrics(credits: Sequence[Credit]) -> dict[str, float]:
    tiers = [share.tier for credit in credits for share in credit.shares.values() if share.tier]
    return _means(
        {
            "credit/moved": [credit.moved for credit in credits],
            "credit/factor_mean": [s.factor for credit in credits for s in credit.shares.values() if s.factor],
            "credit/scale_mean": [credit.scale for credit in credits if credit.scale is not None],
            "credit/capped_share": [credit.capped for credit in credits if credit.scale is not None],
            "grader/fallback_share": [
                credit.grading == "fallback" for credit in credits if credit.grading != "skipped"
            ],
            **{f"credit/tier{name[1]}_share": [tier == name for tier in tiers] for name in get_args(Tier)},
        }
    )


def grader_metrics(graded: Sequence[Graded]) -> dict[str, float]:
    verdicts = [item.verdict for item in graded if item.verdict]
    agentic = [verdict.transcripts for verdict in verdicts if verdict.transcripts]
    pairs, best, worst = Pairs(), list[float](), list[float]()
    for item in graded:
        ranks = ranks_of(item.verdict) if item.verdict else {}
        lengths = {passer.id: passer.length for passer in item.group.passers}
        if len(places := set(ranks.values())) > 1:
            pairs += compare(ranks, lengths)
            best.append(fmean(lengths[rollout] for rollout in ranks if ranks[rollout] == min(places)))
            worst.append(fmean(lengths[rollout] for rollout in ranks if ranks[rollout] == max(places)))
    return _means(
        {
            "hacks/confirmed_share": [
                "hack" in assessment.flags for verdict in verdicts for assessment in verdict.assessments.values()
            ],
            "grader/best_length": best,
            "grader/worst_length": worst,
            "grader/rank_length_correlation": [] if pairs.correlation is None else [pairs.correlation],
            "grader/seconds_mean": [verdict.seconds for verdict in verdicts],
            "grader/seconds_max": sorted(verdict.seconds for verdict in verdicts)[-1:],
            "grader/turns_mean": [sum(len(one.turns) for one in sittings) for sittings in agentic],
            "grader/context_tokens_mean": [sum(one.context_tokens for one in sittings) for sittings in agentic],
            "grader/written_tokens_mean": [
                sum(turn.tokens for one in sittings for turn in one.turns) for sittings in agentic
            ],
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
