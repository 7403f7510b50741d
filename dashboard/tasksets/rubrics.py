"""Stores rubrics, and finds the page of one. The versions of a task set share their rubrics."""

from dashboard.accounts.models import User
from dashboard.runs.models import Run
from dashboard.tasksets import versions
from dashboard.tasksets.catalog import family_of, find_task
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


def address_for(source: str, task: str, statement: str) -> str:
    """The rubric page of a group's task. Empty if the task is in no set here, and no job has written it a rubric."""
    if find_task(source, task) or Rubric.objects.filter(source=source, task=task).exists():
        return Rubric(source=source, task=task).get_absolute_url()
    home = versions.set_containing(source, task, statement)
    return Rubric(source=home[0], task=task).get_absolute_url() if home else ""
