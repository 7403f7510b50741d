"""Tells a grader that cannot work from one that failed on a group.

A fallback keeps plain advantages, so a policy would gain by breaking its grader, and a job would report on nothing.
"""

from collections.abc import Sequence

from rankwise.errors import GraderFailingError
from rankwise.records import Graded, Verdict
from rankwise.settings import GradingConfig

MIN_STREAK = 3  # Fewer failures in a row may be the groups' own.

_RESUME = "Mend the cause, then resume."


def check_step(earlier: Sequence[bool], graded: Sequence[Graded], is_last: bool, config: GradingConfig) -> None:
    """Raises before the update, so that a resumed run does the step again. `earlier` is from `track_fallbacks`."""
    verdicts = [item.verdict for item in graded if item.verdict]
    failure = next((verdict for verdict in verdicts if verdict.fault == "lasting"), None)
    if verdicts and all(earlier) and all(verdict.error for verdict in verdicts):
        seems_lasting = all(verdict.fault == "maybe_lasting" for verdict in verdicts)
        if seems_lasting or (is_last and config.max_fallback_share < 1):
            failure = failure or verdicts[-1]
    if failure:
        raise GraderFailingError(f"The run paused itself, because its grader cannot work. {failure.error} {_RESUME}")


def track_fallbacks(
    earlier: Sequence[bool], graded: Sequence[Graded], config: GradingConfig
) -> tuple[tuple[bool, ...], str]:
    """The latest verdicts, each True if unusable, and why to pause, if so. After a pause the count starts afresh."""
    errors = [item.verdict.error for item in graded if item.verdict]
    recent = (*earlier, *map(bool, errors))[-config.fallback_window :]
    if len(recent) < config.fallback_window or sum(recent) <= config.max_fallback_share * len(recent):
        return recent, ""
    latest = next(filter(None, reversed(errors)), "")
    return (), (
        f"The run paused itself, because {sum(recent)} of the last {len(recent)} verdicts were unusable. {latest} "
        f"{_RESUME}"
    )


class FailureMonitor:
    """Follows the answers of a job's grader, and raises GraderFailingError once there is no use in asking for more."""

    def __init__(self, has_worked: bool, config: GradingConfig) -> None:
        self._has_worked = has_worked
        self._config = config
        self._failures: list[Verdict] = []  # Since the last usable answer.

    def succeeded(self) -> None:
        self._has_worked = True
        self._failures.clear()

    def failed(self, verdict: Verdict) -> None:
        self._failures.append(verdict)
        suspicious = sum(failure.fault == "maybe_lasting" for failure in self._failures)
        if verdict.fault == "lasting" or (suspicious >= MIN_STREAK and not self._has_worked):
            raise GraderFailingError(f"The grader cannot work. {verdict.error}")
        if len(self._failures) >= max(MIN_STREAK, self._config.fallback_window):
            self._require_an_answer()
            raise _failed_in_a_row(self._failures)

    def finished(self) -> None:
        """Raises if the job ends without one usable answer, or in the middle of an outage."""
        self._require_an_answer()
        if len(unanswered := [failure for failure in self._failures if failure.fault]) >= MIN_STREAK:
            raise _failed_in_a_row(unanswered)

    def _require_an_answer(self) -> None:
        if self._failures and not self._has_worked:
            raise GraderFailingError(f"The grader has given no usable answer. {self._failures[-1].error}")


def _failed_in_a_row(failures: Sequence[Verdict]) -> GraderFailingError:
    return GraderFailingError(f"The grader failed {len(failures)} times in a row. {failures[-1].error}")
