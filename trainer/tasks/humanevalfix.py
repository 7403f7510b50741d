"""HumanEvalFix, the Python part of HumanEvalPack: HumanEval's functions, each with a bug to repair."""

from difflib import SequenceMatcher

from trainer.records import Task
from trainer.rows import Row
from trainer.tasks import humaneval

FORMAT = "humanevalfix"
KEYS = humaneval.KEYS | {"buggy_solution"}


def read_task(row: Row) -> Task:
    task = humaneval.read_task(row)
    buggy = row.text("prompt") + row.text("buggy_solution")
    repair = {
        "statement": f"Fix the bug in {row.text('entry_point')}.",
        "files": {"solution.py": buggy},
        "faulty_lines": {"solution.py": _changed_lines(buggy, task.reference["solution.py"])} if task.reference else {},
    }
    return Task.model_validate(dict(task) | repair)


def _changed_lines(buggy: str, fixed: str) -> tuple[int, ...]:
    """Where the fix only adds lines, the fault lies on the lines on either side of the gap."""
    old, new = ([line.rstrip() for line in text.rstrip().split("\n")] for text in (buggy, fixed))
    lines: set[int] = set()
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if change != "equal" and any(old[start:end] + new[new_start:new_end]):
            lines.update((start, start + 1) if change == "insert" else range(start + 1, end + 1))
    return tuple(sorted(line for line in lines if 1 <= line <= len(old)))
