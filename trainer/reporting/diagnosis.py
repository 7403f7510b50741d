"""Explains a run that has found nothing to learn from."""

from collections import Counter
from collections.abc import Sequence

from rankwise.records import Group


def explain_empty_batch(groups: Sequence[Group], drawn: int, rubrics: bool, has_demonstrations: bool) -> str:
    """Why none of the last `drawn` groups could be learned from, judging by the latest of them, and what to try."""
    kinds = Counter(group.kind for group in groups)
    summary = (
        f"None of the last {drawn} groups had both passes and failures. In this step, {kinds['all_fail']} all failed, "
        f"{kinds['all_pass']} all passed and {kinds['broken']} were broken."
    )
    if kinds["mixed"]:
        return f"None of the last {drawn} groups left any advantage to learn from: grading zeroed every pass."
    match kinds.most_common(1)[0][0]:
        case "broken":
            broken = next(group for group in groups if group.kind == "broken")
            whose = broken.harness and f" of {broken.harness}"
            return f"{summary} The rollouts{whose} could not be run. {broken.rollouts[0].test_output}"
        case "all_pass" if rubrics:
            return f"{summary} No rubric set their rollouts apart. Write stricter ones, or try harder tasks."
        case "all_pass":
            return (
                f"{summary} The tasks are too easy for this model. Try harder tasks, a higher sampling.temperature, "
                "a larger sampling.group_size, more sampling.max_draws, or rubrics."
            )
    reasons = Counter(rollout.stop_reason for group in groups for rollout in group.scorable)
    reason, count = reasons.most_common(1)[0]
    limits = {
        "turn_limit": "max_turns",
        "token_limit": "max_turn_tokens or agent.max_tokens",
        "time_limit": "max_seconds",
    }
    cut = (
        f" {count} of {reasons.total()} rollouts ended at a limit: see agent.{limits[reason]}."
        if reason in limits
        else ""
    )
    warm_start = "a warm start, " if has_demonstrations else ""
    return (
        f"{summary} The tasks are too hard for this model. Try easier tasks, a stronger model, {warm_start}"
        f"a larger sampling.group_size or more sampling.max_draws.{cut}"
    )
