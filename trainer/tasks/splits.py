"""Which files of a folder hold tasks, which of them are held out, and when two tasks are the same."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from rankwise.records import Problem, Task
from trainer.tasks.columns import is_held_out

_TABLE = re.compile(r"(?!\.|dataset_info|state\.json).*\.(jsonl?|ndjson|csv|tsv|parquet)(\.gz)?", re.IGNORECASE)


def is_table(file_name: str) -> bool:
    return bool(_TABLE.fullmatch(file_name))


def split_of(place: PurePosixPath) -> str:
    """The last word in a file's path that names a split: "train", one that means held out, or else ""."""
    words = re.findall("[a-z]+", str(place).lower())
    return next((word for word in reversed(words) if word == "train" or is_held_out(word)), "")


def content_of(task: Task) -> bytes:
    """A digest that leaves out a task's name, its tests, its spacing and its statement's letter case."""
    start = task.repo and (task.repo.git, task.repo.commit, task.repo.setup_patch)
    image = task.harbor and (task.harbor.image, sorted(task.harbor.environment.items()))
    files = sorted((path, text.split()) for path, text in task.files.items())
    return hashlib.sha256(ascii((task.statement.casefold().split(), files, start or image)).encode()).digest()


def duplicates_across(tasks: Sequence[Task]) -> Iterator[Problem]:
    held_out = {content_of(task): task.id for task in tasks if task.held_out}
    for task in tasks if held_out else ():
        if not task.held_out and (twin := held_out.get(content_of(task))):
            yield Problem(task=task.id, message=f'It is the same as the held-out task "{twin}", so runs leave it out.')
