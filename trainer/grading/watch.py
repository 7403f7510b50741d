"""Tells a grader that cannot work from one that failed on a group.

A fallback keeps plain advantages, so a policy would gain by breaking its grader, and a job would report on nothing.
"""

from collections.abc import Sequence

from rankwise.errors import GraderFailingError
from rankwise.records import Graded, Verdict
from rankwise.settings import GradingConfig

FEW = 3  # Fewer failures in a row may be the groups' own.

_RESUME = "Mend the cause, then resume."


def check_step(earlier: Sequence[bool], graded: Sequence[Graded], is_last: bool, config: GradingConfig) -> None:
    """Raises before the update, so that a resumed run does the step again. `earlier` is from `watch_fallbacks`."""
    verdicts = [item.verdict for item in graded if item.verdict]
    culprit = next((verdict for verdict in verdicts if verdict.fault == "lasting"), None)
    if verdicts and all(earlier) and all(verdict.error for verdict in verdicts):
        seems_lasting = all(verdict.fault == "maybe_lasting" for verdict in verdicts)
        if seems_lasting or (is_last and config.max_fallback_share < 1):
            culprit = culprit or verdicts[-1]
    if culprit:
        raise GraderFailingError(f"The run paused itself, because its grader cannot work. {culprit.error} {_RESUME}")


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
        f"{_RESUME}"
    )


class JobWatch:
    """Sees each answer of a job's grader, and raises GraderFailingError once there is no use in asking for more."""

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
        if verdict.fault == "lasting" or (suspicious >= FEW and not self._has_worked):
            raise GraderFailingError(f"The grader cannot work. {verdict.error}")
        if len(self._failures) >= max(FEW, self._config.fallback_window):
            self._require_an_answer()
            raise _failed_in_a_row(self._failures)

    def finished(self) -> None:
        """An outage that lasts to the end has not passed."""
        self._require_an_answer()
        if len(unanswered := [failure for failure in self._failures if failure.fault]) >= FEW:
            raise _failed_in_a_row(unanswered)

    def _require_an_answer(self) -> None:
        if self._failures and not self._has_worked:
            raise GraderFailingError(f"The grader has given no usable answer. {self._failures[-1].error}")


def _failed_in_a_row(failures: Sequence[Verdict]) -> GraderFailingError:
    return GraderFailingError(f"The grader failed {len(failures)} times in a row. {failures[-1].error}")
