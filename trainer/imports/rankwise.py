"""Our own files: a run's exported groups, which carry their tasks, and an event log, which does not."""

from typing import TypeVar

from pydantic import ValidationError

from trainer.events import Event, GroupFinished
from trainer.records import Case, Record
from trainer.rows import Row, RowError
from trainer.tasks.paths import is_safe_path

EXPORT_KEYS = frozenset({"group"})
EVENT_KEYS = frozenset({"number", "attempt", "body"})

R = TypeVar("R", bound=Record)


def read_export(row: Row) -> Case:
    case = _validate(Case, row)
    names = [rollout.id for rollout in case.group.rollouts]
    if not names or len(set(names)) < len(names):
        raise RowError('"group.rollouts" needs one or more rollouts, each with an id of its own.')
    if case.task and not all(map(is_safe_path, case.task.repository | case.task.hidden_tests)):
        raise RowError('"task" has a path that is not inside its repository.')
    return case


def read_event(row: Row) -> Case | None:
    body = _validate(Event, row).body
    return Case(step=body.step, group=body.group, verdict=body.verdict) if isinstance(body, GroupFinished) else None


def _validate(record: type[R], row: Row) -> R:
    if (version := row.fields.get("version", 1)) != 1:
        raise RowError(f'"version" is {version!r}, and this release reads version 1. Upgrade Rankwise.')
    try:
        return record.model_validate(row.fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise RowError(f'"{".".join(map(str, first["loc"]))}": {first["msg"].lower()}.') from None
