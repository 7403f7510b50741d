"""The formats of task sets. To add one, write a module here that offers what `TaskFormat` lists, and name it below."""

from importlib import import_module
from typing import Protocol

from rankwise.records import Task
from trainer.files import Row

# A file is read in the format that shares the most fields with its rows, and at least two. In a tie, the earlier wins.
MODULES = [
    "questions",
    "rankwise",
    "humaneval",
    "humanevalfix",
    "mbpp",
    "quixbugs",
    "apps",
    "livecodebench",
    "verl",
    "swe",
    "mimo",
    "bigcodebench",
    "leetcode",
    "problems",
    "kodcode",
    "codeforces",
    "codecontests",
]


class TaskFormat(Protocol):
    FORMAT: str  # The name that people see.
    KEYS: frozenset[str]  # The fields by which the format is recognised, in lower case.

    def read_task(self, row: Row) -> Task:
        """Raises RowError for a row that cannot be used."""


def task_formats() -> list[TaskFormat]:
    return [import_module(f"{__name__}.{name}") for name in MODULES]
