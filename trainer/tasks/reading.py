"""Finds a file's format and reads it row by row. A bad row becomes a problem, and the rest is kept."""

from pathlib import Path
from typing import Protocol

from trainer.errors import InputError
from trainer.records import Problem, Task, TaskSet
from trainer.rows import Row, RowError, read_file, read_rows
from trainer.tasks import humaneval, humanevalfix, mbpp, rankwise


class Reader(Protocol):
    """A module that reads one format."""

    FORMAT: str
    KEYS: frozenset[str]  # The fields by which the format is known.

    def read_task(self, row: Row) -> Task:
        """Raises RowError."""


# Of two formats that fit equally well, the earlier wins.
READERS: tuple[Reader, ...] = (rankwise, humaneval, humanevalfix, mbpp)


def read_tasks(path: Path | str) -> TaskSet:
    return parse_tasks(read_file(path), str(path))


def parse_tasks(data: bytes, name: str) -> TaskSet:
    """`name` is only for messages: the format is told from the content."""
    rows = read_rows(data, name)
    reader = _detect(rows, name)
    tasks: list[Task] = []
    problems: list[Problem] = []
    lines: dict[str, int] = {}
    for row in rows:
        try:
            if row.fault:
                raise RowError(row.fault)
            task = reader.read_task(row)
            if task.id in lines:
                raise RowError(f'the id "{task.id}" is already used on line {lines[task.id]}. Give each task its own.')
        except RowError as error:
            label = row.fields.get("id", row.fields.get("task_id", f"line {row.line}"))
            problems.append(Problem(task=str(label)[:200], message=f"{name}, line {row.line}: {error}"))
        else:
            tasks.append(task)
            lines[task.id] = row.line
    if not tasks:
        raise InputError(problems[0].message + (" No other row can be read either." if len(problems) > 1 else ""))
    return TaskSet(format=reader.FORMAT, tasks=tuple(tasks), problems=tuple(problems))


def _detect(rows: list[Row], name: str) -> Reader:
    if not rows:
        raise InputError(f"{name}: holds no tasks. Write one JSON object on each line.")
    objects = [row for row in rows if not row.fault]
    if not objects:
        raise InputError(f"{name}, line {rows[0].line}: {rows[0].fault}")
    reader = max(READERS, key=lambda reader: sum(len(reader.KEYS & row.fields.keys()) for row in objects))
    if all(len(reader.KEYS & row.fields.keys()) < 2 for row in objects):
        raise InputError(
            f"{name}: not a known task format. Found the fields {', '.join(list(objects[0].fields)[:12]) or '(none)'}. "
            "Use HumanEval, HumanEvalFix or MBPP as published, or rows with id, statement, files and hidden_tests."
        )
    return reader
