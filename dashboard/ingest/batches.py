"""Stores a batch of events and the run's cursor in one transaction, under a lock on the run's row."""

import time
from collections.abc import Sequence
from itertools import zip_longest

from django.db import connection, transaction
from django.db.models.functions import Now

from dashboard.ingest.progress import PROGRESS_FIELDS, track_progress
from dashboard.ingest.rows import store_rows
from dashboard.metrics import storage
from dashboard.runs import lifecycle
from dashboard.runs.models import Run, Status
from dashboard.runs.nudges import nudge
from rankwise.errors import RankwiseError
from trainer.records.events import Body, Ended, Event

IDLE_LOCK_SECONDS = 30.0


class StaleAttemptError(RankwiseError):
    """A newer attempt has taken the run over."""


class ClosedRunError(RankwiseError):
    """The run takes no events from outside."""


@transaction.atomic
def store_events(run_id: int, attempt: int, events: Sequence[Event], offset: int) -> None:
    """Stores what a worker read from a run's log, up to the byte `offset`. Events already stored are skipped."""
    with connection.cursor() as cursor:  # Or a worker that is cut off right here would keep its successor locked out.
        timeout = f"{IDLE_LOCK_SECONDS}s"
        cursor.execute("SELECT set_config('idle_in_transaction_session_timeout', %s, true)", [timeout])
    run = lock(run_id)
    if attempt < run.attempt:
        raise StaleAttemptError(f"Run {run_id}: attempt {run.attempt} has taken over from attempt {attempt}.")
    run.log_offset = max(run.log_offset, offset)
    _store(run, [event for event in events if event.number > run.cursor])


@transaction.atomic
def feed(run_id: int, bodies: Sequence[Body], times: Sequence[float | None] = ()) -> int:
    """Numbers and stores what another trainer sent, with the time of each where known. Returns the last number."""
    run, now = lock_fed(run_id), time.time()
    numbered = enumerate(zip_longest(bodies, times), run.cursor + 1)
    _store(
        run, [Event(number=number, attempt=run.attempt, time=at or now, body=body) for number, (body, at) in numbered]
    )
    return run.cursor


@transaction.atomic
def mirror(run_id: int, events: Sequence[Event], offset: int) -> None:
    """Stores the log of a `rankwise train` that runs elsewhere. The fed run takes on its attempts and their ends."""
    run = lock(run_id)
    if run.halt:
        raise ClosedRunError(f"Run {run_id} is {run.status}.")
    if fresh := [event for event in events if event.number > run.cursor]:
        Run.objects.filter(pk=run_id).update(attempt=fresh[-1].attempt)
        lifecycle.reopen(run_id)
        run.log_offset = offset
        _store(run, fresh)


def lock_fed(run_id: int) -> Run:
    """Inside a transaction."""
    run = lock(run_id)
    if not run.is_fed:
        raise ClosedRunError(f"Run {run_id} is trained by Rankwise. Open a run without a config to send your own data.")
    if run.status == Status.STOPPED and not run.halt:  # Nobody stopped it: it was only silent for long.
        lifecycle.reopen(run_id)
    elif run.status != Status.RUNNING:
        raise ClosedRunError(f"Run {run_id} is {run.status}. Resume it to send more.")
    return run


def lock(run_id: int) -> Run:
    return Run.objects.select_for_update(no_key=True).get(pk=run_id)


def _store(run: Run, events: Sequence[Event]) -> None:
    if not events:
        return
    storage.append(run, events)
    for event in events:
        store_rows(run, event)
        track_progress(run, event)
        if isinstance(event.body, Ended):
            lifecycle.end(run.pk, event.attempt, event.body.status, event.body.cause, event.body.traceback)
    run.cursor, run.heartbeat_at = events[-1].number, Now()
    run.save(update_fields=["cursor", "heartbeat_at", "log_offset", *PROGRESS_FIELDS, *storage.STAGING_FIELDS])
    nudge(run.pk)
