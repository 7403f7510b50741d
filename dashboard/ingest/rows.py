"""Turns one event into rows."""

from datetime import UTC, datetime

from dashboard.ingest.groups import store_group
from dashboard.jobs import results
from dashboard.jobs.models import Exam
from dashboard.runs.models import Checkpoint, LogLine, Rewind, Run
from trainer.records.events import (
    Ended,
    Event,
    Examined,
    GroupFinished,
    Logged,
    Regraded,
    RubricWritten,
    Saved,
    Started,
)


def store_rows(run: Run, event: Event) -> None:
    match body := event.body:
        case Started():
            _supersede(run, body.kept_through, event.number)
            _log(run, event, "info", f"Attempt {event.attempt} started at step {body.step}.")
        case Logged():
            _log(run, event, body.level, body.message)
        case GroupFinished():
            store_group(_origin(run, event), body)
        case Regraded():
            results.store_regrade(run, body)
        case RubricWritten():
            results.store_rubric(run, body)
        case Examined():
            Exam.objects.create(**_origin(run, event), step=body.step, record_json=body.exam.model_dump_json())
        case Saved():
            origin = _origin(run, event)
            Checkpoint.objects.create(**origin, kind=body.kind, step=body.step, worker=run.worker, path=body.path)
        case Ended():
            message = f"Attempt {event.attempt} {body.status} at step {body.step}. {body.cause}".strip()
            _log(run, event, "error" if body.status == "failed" else "info", message)


def _origin(run: Run, event: Event) -> dict[str, object]:
    time = datetime.fromtimestamp(event.time, UTC)
    return {"run": run, "number": event.number, "attempt": event.attempt, "time": time}


def _log(run: Run, event: Event, level: str, message: str) -> None:
    LogLine.objects.create(**_origin(run, event), level=level, message=message)


def _supersede(run: Run, kept_through: int, number: int) -> None:
    if kept_through + 1 < number:
        Rewind.objects.create(run=run, kept_through=kept_through, number=number)
        run.group_set.filter(number__gt=kept_through).update(superseded=True)
