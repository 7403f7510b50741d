"""A small task and rollouts of it, for graders to judge."""

from rankwise.diffs import make_patch
from rankwise.records import ToolCall, ToolResult, Turn
from tests.scripted import group_of, rollout
from tests.tiny import tiny_task

BROKEN = "def add(a, b):\n    return a - b\n\n\ndef double(x):\n    return x * 2\n"
FIXED = BROKEN.replace("a - b", "a + b")
TASK = tiny_task(files={"calc.py": BROKEN, "other.py": "LIMIT = 1\n", "README.md": "# Calc\n"})
VISIBLE = TASK.visible_tests["test_calc.py"]


def attempt(name, changes=None, task=TASK, outcome="passed", **fields):
    files = task.repository | {"calc.py": FIXED} | (changes or {})
    return rollout(name, outcome, patch=make_patch(task.repository, files), **fields)


def ran(command, output=""):
    call = ToolCall(name="run", arguments={"command": command})
    return Turn(text=f"/run {command}", results=[ToolResult(call=call, output=output, ok=True)], tokens=5)


def calc_group(task=TASK):
    group = group_of(
        attempt("tidy", task=task, turns=[ran("ls")]),
        attempt("sloppy", {"NOTES.md": "Fixed.\n"}, task, turns=[ran("ls"), ran("touch NOTES.md")]),
        attempt("wrong", {"calc.py": BROKEN.replace("a - b", "a * b")}, task, outcome="failed"),
    )
    return group.model_copy(update={"task": task.id, "statement": task.statement})
