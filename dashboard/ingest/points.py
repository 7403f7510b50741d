"""Stores a fed run's points with one SQL statement. It is a quicker `feed`, which makes an event for each step."""

import time
from collections.abc import Mapping, Sequence

import psycopg
from django.db import connection, transaction

from dashboard.accounts.models import User
from dashboard.ingest.batches import feed, is_warm_start, lock
from dashboard.metrics import storage
from dashboard.runs.lifecycle import check_owner
from dashboard.runs.models import Run
from dashboard.runs.notifications import notify

Steps = Sequence[tuple[int, Mapping[str, float]]]  # Each with its values.

_STORE = """
    WITH run AS (
        UPDATE runs_run
        SET cursor = cursor + %(events)s, heartbeat_at = now(),
            step = CASE WHEN steps = 0 THEN greatest(step, %(step)s) ELSE step END,
            staged_writes = staged_writes + least(%(count)s, 1), staged_points = staged_points + %(count)s
        WHERE id = %(run)s AND config IS NULL AND status = 'running' AND (%(admin)s OR owner_id = %(sender)s)
        RETURNING id, cursor, staged_writes, staged_points
    ), write AS (
        INSERT INTO metrics_write (run_id, last_number, keys, key_indexes, points)
        SELECT id, cursor, %(keys)b::text[], %(key_indexes)b, %(points)b FROM run WHERE %(count)s > 0
    )
    SELECT staged_writes, staged_points FROM run
"""


def feed_points(run_id: int, steps: Steps, sender: User) -> None:
    """The points are committed when this returns."""
    while not steps or (staged := _store(run_id, steps, sender)) is None:
        check_owner(Run.objects.get(pk=run_id), sender, "add to")
        feed(run_id, [])  # It reopens the run, or refuses.
        if not steps:
            return
    notify(run_id)
    if storage.is_full(*staged):
        with transaction.atomic():
            storage.compact(run := lock(run_id))
            run.save(update_fields=storage.STAGING_FIELDS)


def _store(run_id: int, steps: Steps, sender: User) -> tuple[int, int] | None:
    """The run's staged writes and points. None if it is not open to this feed."""
    now = time.time()
    write = storage.pack([storage.Row(number, step, now, values) for number, (step, values) in enumerate(steps)])
    reached = max((step for step, values in steps if not is_warm_start(values)), default=0)
    totals = {"events": len(steps), "step": reached, "count": sum(len(one) for _, one in steps)}
    parties = {"run": run_id, "sender": sender.pk, "admin": sender.is_admin}
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:  # Django's sends no binary.
        return cursor.execute(_STORE, parties | totals | write._asdict()).fetchone()
