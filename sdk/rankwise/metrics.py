"""The curves that every trainer shares. A value that has nothing to be measured on is left out, never reported as 0."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import get_args

from rankwise.credit.agreement import Pairs, compare, ranks_of
from rankwise.records import Credit, Graded, Tier

# Other trainers' names for the standard charts. The original is kept beside the alias.
ALIASES = {
    "critic/rewards/mean": "reward/mean",
    "actor/entropy": "policy/entropy",
    "actor/entropy_loss": "policy/entropy",
    "response_length/mean": "length/tokens_mean",
    **{
        prefix + name: alias
        for prefix in ("", "train/")  # TRL's, in its state file and in TensorBoard.
        for name, alias in {
            "reward": "reward/mean",
            "entropy": "policy/entropy",
            "completion_length": "length/tokens_mean",
            "completions/mean_length": "length/tokens_mean",
        }.items()
    },
}


def credit_metrics(credits: Sequence[Credit]) -> dict[str, float]:
    tiers = [share.tier for credit in credits for share in credit.shares.values() if share.tier]
    penalties = [share.length_penalty for credit in credits for share in credit.shares.values()]
    return means(
        {
            "credit/moved": [credit.moved for credit in credits],
            "credit/length_penalty_mean": penalties if any(penalties) else [],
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
    return means(
        {
            "hacks/confirmed_share": [
                "hack" in assessment.flags for verdict in verdicts for assessment in verdict.assessments.values()
            ],
            "grader/best_length": best,
            "grader/worst_length": worst,
            "grader/rank_length_correlation": [] if pairs.correlation is None else [pairs.correlation],
            "grader/seconds_mean": [verdict.seconds for verdict in verdicts],
            "grader/seconds_max": sorted(verdict.seconds for verdict in verdicts)[-1:],
            "grader/turns_mean": [sum(len(one.turns) for one in transcripts) for transcripts in agentic],
            "grader/context_tokens_mean": [sum(one.context_tokens for one in transcripts) for transcripts in agentic],
            "grader/written_tokens_mean": [
                sum(turn.tokens for one in transcripts for turn in one.turns) for transcripts in agentic
            ],
        }
    )


def means(samples: Mapping[str, Sequence[float]]) -> dict[str, float]:
    return {key: fmean(values) for key, values in samples.items() if values}
