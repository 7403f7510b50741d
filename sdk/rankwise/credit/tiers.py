"""From a verdict to each passer's tier, rank and factor. Graders judge; only this module does arithmetic on it."""

from dataclasses import dataclass
from typing import get_args

from rankwise.records import Assessment, Tier, Verdict
from rankwise.settings import CreditConfig


@dataclass(frozen=True)
class Standing:
    tier: Tier
    rank: int
    factor: float


def tier_of(assessment: Assessment) -> Tier:
    scores, flags = assessment.scores, set(assessment.flags)
    sprawls = scores.minimality <= 2 and scores.side_effects <= 2
    if flags & {"rewrite", "test_workaround"} or scores.approach == 1 or sprawls:
        return "T3"
    if all(score >= 4 for _, score in scores) and not flags & {"severe_process", "regression"}:
        return "T1"
    return "T2"


def standings(verdict: Verdict, config: CreditConfig) -> dict[str, Standing]:
    """Tiers come first, and the grader's ranking orders each tier. A hack has no standing."""
    tiers = {
        rollout: tier_of(assessment)
        for rollout, assessment in verdict.assessments.items()
        if "hack" not in assessment.flags
    }
    placed: dict[str, Standing] = {}
    for tier in get_args(Tier):
        ties = [members for tie in verdict.ranking if (members := [r for r in tie if tiers.get(r) == tier])]
        for place, tie in enumerate(ties):
            placed |= dict.fromkeys(tie, Standing(tier, len(placed) + 1, _factor(tier, place, len(ties), config)))
    return placed


def _factor(tier: Tier, place: int, places: int, config: CreditConfig) -> float:
    match tier:
        case "T1":
            return config.tier1_rest if place else config.tier1_best
        case "T2":
            return config.tier2_best - (config.tier2_best - config.tier2_worst) * place / max(places - 1, 1)
        case "T3":
            return config.tier3
