"""Every change of a stored rubric. The versions of a task set share their rubrics."""

from dashboard.accounts.models import User
from dashboard.runs.models import Run
from dashboard.tasksets.catalog import family_of
from dashboard.tasksets.models import Rubric
from rankwise import records


def offer(source: str, task: str, rubric: records.Rubric, job: Run) -> None:
    """A grader's rubric replaces another grader's, and never one that a person has edited."""
    values = {"record_json": rubric.model_dump_json(), "job": job}
    locked = Rubric.objects.select_for_update()
    row, created = locked.get_or_create(source=family_of(source), task=task, defaults=values)
    if not created and row.editor_id is None:
        row.record_json, row.job = rubric.model_dump_json(), job
        row.save()


def edit(source: str, task: str, rubric: records.Rubric, editor: User) -> Rubric:
    values = {"record_json": rubric.model_dump_json(), "editor": editor}
    return Rubric.objects.update_or_create(source=family_of(source), task=task, defaults=values)[0]


def of_set(source: str) -> dict[str, records.Rubric]:
    return {row.task: row.record for row in Rubric.objects.filter(source=family_of(source))}
