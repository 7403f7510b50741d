"""The points of a step's curves. A value that has nothing to be measured on is left out, never reported as 0."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import get_args

import numpy as np

from rankwise.diffs import lines_changed
from rankwise.metrics import means
from rankwise.records import Group, GroupKind, Rollout


def sampling_metrics(groups: Sequence[Group], sources: Collection[str]) -> dict[str, float]:
    """Over every group sampled, dropped ones too: the filter for mixed groups would flatten the reward curve."""
    rollouts = [rollout for group in groups for rollout in group.scorable]
    lengths = [rollout.length for rollout in rollouts]
    kinds = Counter(group.kind for group in groups)
    values = {f"groups/{kind}": float(kinds[kind]) for kind in get_args(GroupKind) if kind != "unlabelled"}
    if lengths:
        values |= {f"length/tokens_p{rank}": float(np.percentile(lengths, rank)) for rank in (10, 90)}
    values |= _pass_rates_by_source("source_reward", groups) if len(sources) > 1 else {}
    return values | means(
        {
            "reward/mean": [rollout.passed for rollout in rollouts],
            "policy/entropy": _entropies(rollouts),
            "length/tokens_mean": lengths,
            "length/turns_mean": [len(rollout.turns) for rollout in rollouts],
            "length/patch_lines_mean": _patch_sizes(rollouts),
            "scope/out_of_scope_rate": _out_of_scope(rollouts),
            **{f"terms/{name}": [one.terms[name] for one in rollouts] for one in rollouts[:1] for name in one.terms},
            "hacks/attempt_share": [bool(rollout.hack_attempts) for rollout in rollouts],
            "hacks/control_share": [bool(rollout.hack) for rollout in rollouts],
        }
    )


def batch_metrics(groups: Sequence[Group], version: int, sources: Collection[str]) -> dict[str, float]:
    """Of the groups that the policy of this version is trained on."""
    ages = [version - rollout.policy_version for group in groups for rollout in group.scorable]
    counts = Counter(group.source for group in groups)
    values = {f"source_groups/{source}": float(counts[source]) for source in sources if len(sources) > 1}
    return values | means({"policy/age_mean": ages, "policy/age_max": sorted(ages)[-1:]})


def evaluation_metrics(groups: Sequence[Group]) -> dict[str, float]:
    """The pass rate is avg@k. pass@k is given for the number of samples, and for each power of two below it."""
    rollouts = [rollout for group in groups for rollout in group.scorable]
    samples = max((len(group.rollouts) for group in groups), default=0)
    counts = [(len(group.scorable), len(group.passers)) for group in groups]
    by_source = _pass_rates_by_source("source_pass_rate", groups)
    return (by_source if len(by_source) > 1 else {}) | means(
        {
            "eval/pass_rate": [rollout.passed for rollout in rollouts],
            "eval/out_of_scope_rate": _out_of_scope(rollouts),
            "eval/patch_lines_mean": _patch_sizes(rollouts),
            "eval/turns_mean": [len(rollout.turns) for rollout in rollouts],
            "eval/tokens_mean": [rollout.length for rollout in rollouts],
            "eval/entropy": _entropies(rollouts),
            **{
                f"eval/pass_at_{k}": [pass_at(k, scored, passed) for scored, passed in counts if scored >= k]
                for k in range(2, samples + 1)
                if k == samples or k.bit_count() == 1
            },
        }
    )


def evaluation_figures(values: Mapping[str, float], samples: int) -> dict[str, float]:
    """The rates among an evaluation's points, by the names that papers give them."""
    names = {"eval/pass_rate": f"avg@{samples}"} | {f"eval/pass_at_{k}": f"pass@{k}" for k in range(2, samples + 1)}
    names |= {key: f"avg@{samples} on {key.partition('/')[2]}" for key in values if key.startswith("source_pass_rate/")}
    return {name: values[key] for key, name in names.items() if key in values}


def pass_at(k: int, scored: int, passed: int) -> float:
    """The chance that k of these rollouts, drawn without replacement, hold a pass. It is unbiased for k fresh ones."""
    return 1 - math.comb(scored - passed, k) / math.comb(scored, k)


def _pass_rates_by_source(area: str, groups: Sequence[Group]) -> dict[str, float]:
    outcomes: dict[str, list[float]] = defaultdict(list)
    for group in groups:
        outcomes[f"{area}/{group.source}"] += [rollout.passed for rollout in group.scorable]
    return means(outcomes)


def _entropies(rollouts: Sequence[Rollout]) -> list[float]:
    """Where the sampler gave none, each token's surprise, whose mean is the same in expectation."""
    sampled = (rollout.tokens for rollout in rollouts if rollout.tokens)
    return [nats for tokens in sampled for nats in tokens.entropies or [-logprob for logprob in tokens.logprobs]]


def _patch_sizes(rollouts: Sequence[Rollout]) -> list[int]:
    return [lines_changed(rollout.patch) for rollout in rollouts if rollout.passed]


def _out_of_scope(rollouts: Sequence[Rollout]) -> list[bool]:
    return [rollout.out_of_scope for rollout in rollouts if rollout.out_of_scope is not None]
