"""Stored groups as records again, with their tasks: for a job's worker, and for an export."""

from functools import cache

from dashboard.rollouts.models import Group
from dashboard.tasksets.catalog import tasks_by_id
from trainer import records


class CaseWriter:
    """Reads each task set once."""

    def __init__(self) -> None:
        self._tasks = cache(tasks_by_id)

    def line(self, group: Group, verdict_json: str) -> bytes:
        task = self._tasks(group.source).get(group.task)
        rollouts = tuple(row.record for row in group.rollouts.all())
        case = records.Case(
            id=group.pk,
            step=group.step,
            group=records.Group(task=group.task, source=group.source, statement=group.statement, rollouts=rollouts),
            task=task and task.model_copy(update={"demonstrations": ()}),
            verdict=records.Verdict.model_validate_json(verdict_json) if verdict_json else None,
        )
        return case.model_dump_json().encode() + b"\n"
