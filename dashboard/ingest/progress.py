"""Follows a run's step, phase and pace through its events."""

from collections.abc import Collection
from datetime import UTC, datetime

from dashboard.metrics.axes import WARM_START
from dashboard.runs.models import Run
from trainer.records.events import Ended, Event, GroupFinished, Measured, Progressed, Started

PROGRESS_FIELDS = ("step", "steps", "phase", "phase_done", "phase_total", "step_began_at", "step_seconds")
PACE_WEIGHT = 0.25  # Of the newest step, in the moving average.


def track_progress(run: Run, event: Event) -> None:
    """Changes only the run's PROGRESS_FIELDS, and does not save them."""
    match body := event.body:
        case Started():
            run.step, run.steps, run.phase, run.step_began_at = body.step, body.steps, "", None
        case Progressed():
            _track_pace(run, body, datetime.fromtimestamp(event.time, UTC))
            run.step, run.phase, run.phase_done, run.phase_total = body.step, body.phase, body.done, body.total
        case Measured() if is_warm_start(body.values):
            pass
        case Measured() | GroupFinished() if run.is_fed and not run.steps:
            run.step = max(run.step, body.step)
        case Ended():
            run.step, run.phase = body.step, ""


def is_warm_start(keys: Collection[str]) -> bool:
    """Whether points of these keys count supervised updates, which are not the run's steps."""
    return bool(keys) and all(key.startswith(WARM_START) for key in keys)


def _track_pace(run: Run, progress: Progressed, now: datetime) -> None:
    if run.step_began_at is None:
        # Loading, the warm start and the first evaluation say nothing of how long a step takes.
        run.step_began_at = now if progress.phase in ("sampling", "grading", "updating") else None
    elif progress.step > run.step:
        seconds = (now - run.step_began_at).total_seconds() / (progress.step - run.step)
        average = run.step_seconds or seconds
        run.step_began_at, run.step_seconds = now, average + PACE_WEIGHT * (seconds - average)
