"""Every change of a stored rubric."""

from dashboard.accounts.models import User
from dashboard.runs.models import Run
from dashboard.tasksets.models import Rubric
from trainer import records


def offer(source: str, task: str, rubric: records.Rubric, job: Run) -> None:
    """A grader's rubric replaces another grader's, and never one that a person has edited."""
    values = {"record_json": rubric.model_dump_json(), "job": job}
    row, created = Rubric.objects.select_for_update().get_or_create(source=source, task=task, defaults=values)
    if not created and row.editor_id is None:
        row.record_json, row.job = rubric.model_dump_json(), job
        row.save()


def edit(source: str, task: str, rubric: records.Rubric, editor: User) -> Rubric:
    values = {"record_json": rubric.model_dump_json(), "editor": editor}
    return Rubric.objects.update_or_create(source=source, task=task, defaults=values)[0]


def of_set(source: str) -> dict[str, records.Rubric]:
    return {row.task: row.record for row in Rubric.objects.filter(source=source)}
