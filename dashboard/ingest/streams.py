"""Stores what `rankwise.init` logs. A stream's rows and its offset commit together, so each line is stored once."""

import io
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

from django.db import DataError, transaction
from django.db.models.functions import Now

from dashboard.accounts.gate import ForbiddenError
from dashboard.accounts.models import User
from dashboard.database import lock_name
from dashboard.ingest.batches import (
    PROGRESS_FIELDS,
    ClosedRunError,
    DeletedRunError,
    is_warm_start,
    store_rows,
    track_progress,
)
from dashboard.ingest.logged_runs import describe, rewind, run_of, settle_status
from dashboard.metrics import storage
from dashboard.runs.models import Run, Stream
from dashboard.runs.notifications import notify
from rankwise.errors import InputError
from rankwise.events import Ended, GroupFinished, Logged
from rankwise.validation import MAX_PROBLEMS, shortened
from trainer.records.events import Event, Progressed
from trainer.records.lines import Points, is_superseded, read_line, read_opened


class Receipt(NamedTuple):
    offset: int  # The bytes of the stream that are now stored.
    run: int | None
    step: int | None = None  # The run's highest. None while it has no point and no group.
    points: int = 0  # This and the next count what was added.
    rollouts: int = 0


@transaction.atomic
def store_stream(uuid: UUID, offset: int, data: bytes, sender: User) -> Receipt:
    """Stores the whole lines of `data`, which starts at the byte `offset`. After a gap, nothing is stored."""
    lock_name(f"stream {uuid}")
    data = data[: data.rfind(b"\n") + 1]
    if stream := Stream.objects.filter(pk=uuid).first():
        batch = _Batch(_locked_run(stream, sender), stream)
    elif offset or not data:
        return Receipt(0, None)
    else:
        batch = _open(uuid, data[: data.index(b"\n") + 1], sender)
    if batch.run.halt:
        raise ClosedRunError(f"Run {batch.run.pk} was stopped in the dashboard. Resume it there to send more.")
    return batch.store(data[batch.stream.offset - offset :] if offset <= batch.stream.offset else b"")


def look_up(client_id: str, sender: User) -> Receipt:
    run = Run.objects.filter(owner=sender, client_id=client_id).first()
    return Receipt(0, run.pk, _highest_step(run)) if run else Receipt(0, None)


def _highest_step(run: Run) -> int | None:
    return run.step if run.step or run.staged_points or run.key_set.exists() or run.group_set.exists() else None


def _locked_run(stream: Stream, sender: User) -> Run:
    run = Run.objects.select_for_update(no_key=True).filter(pk=stream.run_id or 0).first()
    if run is None:
        raise DeletedRunError("The run was deleted in the dashboard.")
    if run.owner_id != sender.pk:
        raise ForbiddenError(f"This stream belongs to run {run.pk}, and only its owner {run.owner} can add to it.")
    return run


def _open(uuid: UUID, line: bytes, sender: User) -> "_Batch":
    opened, problems = read_opened(line)
    if opened.stream != uuid:
        raise InputError(f"The first line opens the stream {opened.stream}, and not {uuid}.")
    run = run_of(opened, sender)
    run.attempt = run.streams.count() + 1
    stream = run.streams.create(
        uuid=uuid,
        attempt=run.attempt,
        offset=len(line),
        from_step=opened.from_step,
        opened_at=opened.time,
        last_line_at=opened.time,
    )
    is_newest = not run.streams.filter(opened_at__gt=opened.time).exists()
    problems += describe(run, opened, is_newest)
    if is_newest:
        run.halt, run.step_began_at = "", None
        run.step = run.step if opened.from_step is None else max(opened.from_step, 0)
    run.save()
    rewind(run)
    batch = _Batch(run, stream)
    start = "" if opened.from_step is None else f" at step {max(opened.from_step, 0)}"
    batch.log("info", f"Attempt {stream.attempt} started{start}.")
    for problem in problems:
        batch.log("warning", f"Left out of what `rankwise.init` was given: {problem}")
    return batch


class _Batch:
    """Stores lines of one stream, under the lock on its run's row."""

    def __init__(self, run: Run, stream: Stream) -> None:
        self.run, self.stream = run, stream
        self._others = list(run.streams.exclude(pk=stream.pk))
        self._rewinds = [(one.from_step, one.opened_at) for one in self._others if one.from_step is not None]
        self._rows: list[storage.Row] = []
        self._reached = (run.step, 0.0)  # The highest step, and when it was first logged.
        self._rollouts = self._problems = 0

    def store(self, data: bytes) -> Receipt:
        run, stream = self.run, self.stream
        for line in io.BytesIO(data):
            try:
                self._store_line(line)
            except InputError as error:
                self._problems += 1
                if self._problems <= MAX_PROBLEMS:
                    self.log("warning", f"Left out the line at byte {stream.offset:,} of stream {stream}. {error}")
            stream.offset += len(line)
        if self._problems > MAX_PROBLEMS:
            self.log("warning", f"Left out {self._problems - MAX_PROBLEMS:,} more lines of stream {stream}.")
        storage.stage(run, self._rows)
        if (step := self._reached[0]) > run.step:
            track_progress(run, self._event(Progressed(phase="updating", step=step), self._reached[1]))
        run.phase, run.heartbeat_at = "", Now()
        run.save(update_fields=["cursor", "heartbeat_at", *PROGRESS_FIELDS, *storage.STAGING_FIELDS])
        stream.save()
        settle_status(run, [stream, *self._others], sending=stream)
        notify(run.pk)
        points = sum(len(row.values) for row in self._rows)
        return Receipt(stream.offset, run.pk, _highest_step(run), points, self._rollouts)

    def log(self, level: str, message: str) -> None:
        self.run.cursor += 1
        logged = Logged.model_validate({"level": level, "message": message})
        store_rows(self.run, self._event(logged, self.stream.last_line_at))

    def _store_line(self, line: bytes) -> None:
        if line.isspace():
            return
        run, stream = self.run, self.stream
        time, body = read_line(line)
        if stream.from_step is not None:  # Or a clock that is set back would make the stream supersede itself.
            time = max(time, stream.opened_at)
        stream.last_line_at = time
        run.cursor += 1
        if isinstance(body, Points):
            if body.values:
                self._rows.append(storage.Row(run.cursor, body.step, time, body.values))
                if body.step > self._reached[0] and not is_warm_start(body.values):
                    self._reach(body.step, time)
        elif isinstance(body, GroupFinished):
            self._store_group(body, time)
        else:
            store_rows(run, self._event(body, time))
            if isinstance(body, Ended):
                stream.ended_json = body.model_dump_json()

    def _store_group(self, finished: GroupFinished, time: float) -> None:
        try:
            with transaction.atomic():
                store_rows(self.run, self._event(finished, time))
        except (DataError, ValueError, OverflowError) as error:
            raise InputError(f"The group cannot be stored: {shortened(str(error))}") from None
        self._rollouts += len(finished.group.rollouts)
        self._reach(finished.step, time)
        if is_superseded(finished.step, time, self._rewinds):
            self.run.group_set.filter(number=self.run.cursor).update(superseded=True)
        if self._others:
            self._supersede_repeats(finished, time)

    def _supersede_repeats(self, finished: GroupFinished, time: float) -> None:
        """A resume without `from_step` repeats steps. As with a point, the later group of a step and task counts."""
        task = {"source": finished.group.source, "task": finished.group.task}
        same = self.run.group_set.filter(step=finished.step, use=finished.use, **task)
        earlier = same.filter(time__lt=datetime.fromtimestamp(self.stream.opened_at, UTC))
        earlier.exclude(attempt=self.stream.attempt).update(superseded=True)
        if same.filter(attempt__in=[one.attempt for one in self._others if one.opened_at > time]).exists():
            same.filter(number=self.run.cursor).update(superseded=True)

    def _reach(self, step: int, time: float) -> None:
        if step > self._reached[0] and not (self._rewinds and is_superseded(step, time, self._rewinds)):
            self._reached = (step, time)

    def _event(self, body: GroupFinished | Logged | Ended | Progressed, time: float) -> Event:
        return Event(number=self.run.cursor, attempt=self.stream.attempt, time=time, body=body)
