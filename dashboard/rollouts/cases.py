"""A stored group as a record again, with its task: for a job's worker, and for an export."""

from dashboard.review.rankings import consensus
from dashboard.rollouts.models import Group
from dashboard.tasksets.catalog import find_task
from rankwise import records


def case_line(group: Group, verdict_json: str) -> bytes:
    task = find_task(group.source, group.task)
    rollouts = tuple(row.record for row in group.rollouts.all())
    case = records.Case(
        id=group.pk,
        step=group.step,
        held_out=group.use == "evaluation",
        group=records.Group(task=group.task, source=group.source, statement=group.statement, rollouts=rollouts),
        task=task and task.model_copy(update={"demonstrations": ()}),
        verdict=records.Verdict.model_validate_json(verdict_json) if verdict_json else None,
        people=consensus(group.rankings.all()),
    )
    return case.model_dump_json().encode() + b"\n"
