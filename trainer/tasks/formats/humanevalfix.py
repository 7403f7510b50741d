"""HumanEvalFix, the Python part of HumanEvalPack: HumanEval's functions, each with a bug to repair."""

from rankwise.records import Task
from trainer.files import Row
from trainer.tasks.builders import SOLUTION
from trainer.tasks.formats import humaneval
from trainer.tasks.python import changed_lines

FORMAT = "humanevalfix"
KEYS = humaneval.KEYS | {"buggy_solution"}


def read_task(row: Row) -> Task:
    task = humaneval.read_task(row)
    buggy = row.text("prompt") + row.text("buggy_solution")
    repair = {
        "statement": f"Fix the bug in {row.text('entry_point')}.",
        "files": {SOLUTION: buggy},
        "faulty_lines": {SOLUTION: changed_lines(buggy, task.reference[SOLUTION])} if task.reference else {},
    }
    return Task.model_validate(dict(task) | repair)
