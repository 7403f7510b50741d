"""Makes the next version of a task set, in which one task has one hidden test more or less. No version ever changes."""

from itertools import count

from django.db import transaction

from dashboard import queue
from dashboard.accounts.models import User
from dashboard.activity.log import record
from dashboard.database import lock_name
from dashboard.fields import storable
from dashboard.tasksets import catalog
from dashboard.tasksets.models import MAX_NAME_LENGTH, Revision, Task, TaskSet
from rankwise import records
from rankwise.errors import InputError
from trainer.config import DEMO_TASKS
from trainer.tasks.counterexamples import AddedTest
from trainer.tasks.formats.rankwise import FORMAT
from trainer.tasks.pins import version_of


def newest(family: str) -> str:
    """The name of a family's latest version."""
    return TaskSet.objects.filter(family=family).values_list("name", flat=True).first() or family


def set_containing(source: str, task_id: str, statement: str) -> tuple[str, records.Task] | None:
    """The newest version of the set that a group's task is from, and the task as it is there.

    A run from elsewhere may name a path, or a set that is another here. So the statement has to match, and where the
    source lacks the task, any set that has it will do.
    """
    holders = Task.objects.filter(name=task_id).order_by("-pk").values_list("task_set__family", flat=True)
    for family in dict.fromkeys([catalog.family_of(source), *holders, DEMO_TASKS]):
        task = catalog.find_task(name := newest(family), task_id)
        if task and storable(task.statement) == statement:
            return name, task
    return None


def first_with(test: AddedTest, task: str, name: str) -> TaskSet:
    """The version that brought a test which the set `name` has, or that set itself if it was uploaded with it."""
    task_set = TaskSet.objects.get(name=name)
    return task_set.history.filter(revision__task=task, revision__key=test.key).first() or task_set


@transaction.atomic
def add_test(source: str, revision: Revision, person: User) -> tuple[TaskSet, bool]:
    """Saves the revision. Returns the version that brought its test, and whether that is new. Raises InputError."""
    name, task = _locked(source, revision.task)
    test = AddedTest.of(revision.counterexample, task)
    if test.is_in(task):
        return first_with(test, task.id, name), False
    revision.key = test.key
    task_set = _store(name, test.added_to(task), revision, person)
    record(person, "added a hidden test to", f"{task.id} in {task_set}")
    return task_set, True


@transaction.atomic
def remove_test(added: Revision, person: User) -> TaskSet:
    """Returns the newest version, which lacks the test that this revision added."""
    name, task = _locked(added.task_set.name, added.task)
    test = AddedTest.of(added.counterexample, task)
    if (without := test.removed_from(task)) == task:
        return TaskSet.objects.get(name=name)
    revision = Revision(task=added.task, key=added.key, removes=True, finding_json=added.finding_json)
    task_set = _store(name, without, revision, person)
    record(person, "removed a hidden test from", f"{task.id} in {task_set}")
    return task_set


def _locked(source: str, task_id: str) -> tuple[str, records.Task]:
    """The newest version, which stays so until the transaction ends, and its task."""
    family = catalog.family_of(source)
    lock_name(f"task set {family}")
    if (task := catalog.find_task(name := newest(family), task_id)) is None:
        raise InputError(f'The task set {name} has no task "{task_id}".')
    return name, task


def _store(parent_name: str, changed: records.Task, revision: Revision, person: User) -> TaskSet:
    """Only the changed task gets a row. The demo has no rows to build on, so its first stored version has them all."""
    parent = TaskSet.objects.filter(name=parent_name).first()
    family = parent.family if parent else DEMO_TASKS
    before = catalog.tasks_of(parent_name) if parent else catalog.demo_tasks().values()
    tasks = [changed if task.id == changed.id else task for task in before]
    revision.task_set = task_set = TaskSet.objects.create(
        name=_next_name(family),
        family=family,
        owner=person,
        file_name=parent.file_name if parent else "the built-in generator",
        format=parent.format if parent else FORMAT,
        version=version_of(tasks),
        size=len(tasks),
        has_demonstrations=parent.has_demonstrations if parent else True,
        has_targets=parent.has_targets if parent else True,
        problems_json=parent.problems_json if parent else "[]",
    )
    revision.save()
    catalog.store_tasks(task_set, [changed] if parent else tasks)
    queue.check_tasks(task_set.pk)
    return task_set


def _next_name(family: str) -> str:
    """A name such as sums-v2. A number is skipped where an upload has taken its name."""
    last = newest(family)
    number = 1 if last == family else int(last.rpartition("-v")[2])
    endings = (f"-v{later}" for later in count(number + 1))
    names = (family[: MAX_NAME_LENGTH - len(ending)] + ending for ending in endings)
    return next(name for name in names if not TaskSet.objects.filter(name=name).exists())
