"""Settles the runs of a worker that died, so that none stays "running" for ever."""

from datetime import timedelta

from django.db.models import Max, QuerySet
from django.utils import timezone

from dashboard.runs import lifecycle
from dashboard.runs.models import Checkpoint, Run, Status

DEAD_AFTER = timedelta(seconds=60)  # Without a heartbeat for this long, a run's worker counts as dead.
MAX_FRUITLESS_ATTEMPTS = 5  # In a row, without a checkpoint. The run itself may be what kills its worker.


def running_runs() -> QuerySet[Run]:
    """Those that a worker trains, and not those that another trainer feeds."""
    return Run.objects.filter(status=Status.RUNNING, config__isnull=False)


def recover_silent_runs() -> None:
    for run in running_runs().filter(heartbeat_at__lt=timezone.now() - DEAD_AFTER):
        recover(run)


def recover(run: Run) -> None:
    fruitless = run.attempt - Checkpoint.objects.filter(run=run).aggregate(last=Max("attempt", default=0))["last"]
    if run.halt or fruitless < MAX_FRUITLESS_ATTEMPTS:
        lifecycle.requeue(run.pk, run.attempt)
    else:
        cause = (
            f"Worker {run.worker} died during this run, and {fruitless} attempts in a row have reached no checkpoint. "
            "Look at the worker's log and its machine's memory, then resume the run."
        )
        lifecycle.end(run.pk, run.attempt, Status.FAILED, cause)
