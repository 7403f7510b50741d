"""Reads the task sets that a config names, and splits them into training and held-out tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from rankwise.errors import InputError
from rankwise.records import Rubric, Task
from rankwise.seeds import derive_seed
from trainer.config import DEMO_TASKS, TasksConfig
from trainer.records.wording import counted
from trainer.tasks import read_tasks
from trainer.tasks.demo import generate_tasks
from trainer.tasks.splits import content_of

RUBRICS = TypeAdapter(dict[str, Rubric])


@dataclass(frozen=True)
class SourcedTask:
    """A task with the name of its set."""

    source: str
    task: Task


@dataclass(frozen=True)
class Split:
    train: list[SourcedTask]
    held_out: list[SourcedTask]  # In a fixed, shuffled order, so that any prefix is a fair sample.


def rubrics_file(folder: Path, name: str) -> Path:
    """Where a worker leaves a set's rubrics, by task id. They replace those in the set itself."""
    return folder / f"{name}.rubrics.json"


def load_sets(config: TasksConfig, folder: Path | None, warn: Callable[[str], None]) -> dict[str, list[Task]]:
    """With a `folder`, a name is the file NAME.jsonl in it; otherwise it is a path."""
    return {name: _load(name, folder, warn) for name in dict.fromkeys([*config.train, *config.held_out])}


def split_sets(config: TasksConfig, sets: Mapping[str, Sequence[Task]], warn: Callable[[str], None]) -> Split:
    """The split does not depend on the run's seed."""
    train: list[SourcedTask] = []
    held_out = [item for name in config.held_out for item in _test_part(name, sets[name])]
    for name in config.train:
        tasks = [SourcedTask(name, task) for task in sets[name]]
        apart = [item for item in tasks if item.task.held_out]
        if not config.held_out:
            apart = apart or _shuffle(tasks)[: max(1, round(len(tasks) * config.held_out_fraction))]
            held_out += apart
        apart_ids = {item.task.id for item in apart}
        train += [item for item in tasks if item.task.id not in apart_ids]

    tested = {content_of(item.task) for item in held_out}
    unseen = [item for item in train if content_of(item.task) not in tested]
    if len(unseen) < len(train):
        twice = len(train) - len(unseen)
        verb = "is" if twice == 1 else "are"
        warn(f"{counted(twice, 'training task')} {verb} also held out, and {verb} left out of training.")
    if not unseen:
        raise InputError(
            f"No task of {', '.join(config.train)} is left for training once the held-out ones are set apart. "
            "Add tasks, or name another set in tasks.held_out."
        )
    return Split(unseen, _shuffle(held_out))


def held_out_alone(config: TasksConfig, sets: Mapping[str, Sequence[Task]], warn: Callable[[str], None]) -> Split:
    """The split for an evaluation, which needs no training tasks and may name the sets that were trained on."""
    if not config.held_out:
        return Split([], split_sets(config, sets, warn).held_out)
    return Split([], _shuffle([item for name in config.held_out for item in _test_part(name, sets[name])]))


def _load(name: str, folder: Path | None, warn: Callable[[str], None]) -> list[Task]:
    if name == DEMO_TASKS:
        tasks: Sequence[Task] = generate_tasks()
    else:
        task_set = read_tasks(folder / f"{name}.jsonl" if folder else name)
        if problems := task_set.problems:
            verb = "is" if len(problems) == 1 else "are"
            warn(f"{counted(len(problems), 'row')} of {name} {verb} left out. The first: {problems[0].message}")
        tasks = task_set.tasks
    file = folder and rubrics_file(folder, name)
    rubrics = RUBRICS.validate_json(file.read_bytes()) if file and file.exists() else {}
    return [task.model_copy(update={"rubric": rubrics.get(task.id, task.rubric)}) for task in tasks]


def _test_part(name: str, tasks: Sequence[Task]) -> list[SourcedTask]:
    return [SourcedTask(name, task) for task in [task for task in tasks if task.held_out] or tasks]


def _shuffle(tasks: Sequence[SourcedTask]) -> list[SourcedTask]:
    return sorted(tasks, key=lambda item: derive_seed(item.task.id))
