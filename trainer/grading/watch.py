"""Watches the fallback rate. A fallback keeps plain advantages, so a policy would gain by breaking its grader."""

from collections.abc import Sequence

from trainer.config import GradingConfig
from trainer.records import Graded


def watch_fallbacks(
    earlier: Sequence[bool], graded: Sequence[Graded], config: GradingConfig
) -> tuple[tuple[bool, ...], str]:
    """The latest verdicts, each True if unusable, and why to pause, if so. After a pause the count starts afresh."""
    errors = [item.verdict.error for item in graded if item.verdict]
    watched = (*earlier, *map(bool, errors))[-config.fallback_window :]
    if len(watched) < config.fallback_window or sum(watched) <= config.max_fallback_share * len(watched):
        return watched, ""
    latest = next(filter(None, reversed(errors)), "")
    return (), (
        f"The run paused itself, because {sum(watched)} of the last {len(watched)} verdicts were unusable. {latest} "
        "Mend the cause, then resume."
    )
