"""The credit of one group, in each of the four modes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from trainer.config import CreditConfig
from trainer.credit.advantages import centre, redistribute
from trainer.credit.rubrics import rubric_reward
from trainer.credit.tiers import standings
from trainer.records import Credit, Finding, Grading, Group, Rubric, Share, Verdict


def assign_credit(group: Group, verdict: Verdict | None, config: CreditConfig) -> Credit:
    """Broken rollouts take no part. Without a usable verdict, every mode gives plain group advantages."""
    rewards = {rollout.id: float(rollout.passed) for rollout in group.scorable}
    if verdict is None or config.mode == "binary":
        return _plain(rewards, "skipped", config)
    if not _usable(verdict, group):
        return _plain(rewards, "fallback", config)
    if verdict.rubric:
        return _by_rubric(rewards, verdict.rubric, verdict.unmet, config)

    rewards |= {rollout: 0.0 for rollout, assessment in verdict.assessments.items() if "hack" in assessment.flags}
    placed = standings(verdict, config)
    factors = [placed[rollout].factor if rollout in placed else None for rollout in rewards]
    before = centre(list(rewards.values()))
    scale, capped = None, False
    match config.mode:
        case "redistribute":
            result = redistribute(list(rewards.values()), factors, config.max_scale)
            after, scale, capped = result.advantages, result.scale, result.capped
        case "downweight":
            after = [advantage * (factor or 1.0) for advantage, factor in zip(before, factors, strict=True)]
        case "quality_reward":
            after = centre([factor or 0.0 for factor in factors])

    shares = {
        rollout: Share(
            reward=rewards[rollout],
            advantage_before=plain,
            advantage=graded,
            **(asdict(placed[rollout]) if rollout in placed else {}),
        )
        for rollout, plain, graded in zip(rewards, before, after, strict=True)
    }
    return Credit(mode=config.mode, grading="graded", shares=shares, scale=scale, capped=capped)


def _plain(rewards: dict[str, float], grading: Grading, config: CreditConfig) -> Credit:
    shares = {
        rollout: Share(reward=rewards[rollout], advantage_before=advantage, advantage=advantage)
        for rollout, advantage in zip(rewards, centre(list(rewards.values())), strict=True)
    }
    return Credit(mode=config.mode, grading=grading, shares=shares)


def _by_rubric(
    tested: dict[str, float], rubric: Rubric, unmet: Mapping[str, Sequence[Finding]], config: CreditConfig
) -> Credit:
    """A task has rubrics or redistribution, never both."""
    rewards = tested | {rollout: rubric_reward(rubric, {one.kind for one in unmet[rollout]}) for rollout in unmet}
    advantages = zip(rewards, centre(list(tested.values())), centre(list(rewards.values())), strict=True)
    shares = {
        rollout: Share(reward=rewards[rollout], advantage_before=before, advantage=after)
        for rollout, before, after in advantages
    }
    return Credit(mode=config.mode, grading="graded", shares=shares)


def _usable(verdict: Verdict, group: Group) -> bool:
    """Every passer is marked, or scored and ranked, exactly once, and nothing else is."""
    passers = sorted(rollout.id for rollout in group.passers)
    ranked = sorted(rollout for tie in verdict.ranking for rollout in tie)
    complete = passers == sorted(verdict.unmet) if verdict.rubric else passers == ranked == sorted(verdict.assessments)
    return complete and not verdict.error
