"""Generated demonstrations. All pass the tests, and like real SFT data many also change what they should not.

None runs the tests: every turn and its output cost time, which the demo has little of on a CPU.
"""

import random

from rankwise.records import Demonstration, Reply, ToolCall
from trainer.tasks.demo.functions import Function

ORIGIN = "generated"
SLOPPY_SHARE = 0.65


def demonstrate(path: str, broken: Function, bug: str, bystander: Function, rng: random.Random) -> Demonstration:
    old, new = f"    return {bug}\n", f"    return {broken.right}\n"
    if bug == bystander.right:  # The line alone would match twice.
        old, new = broken.header + old, broken.header + new
    calls = [_edit(path, old, new)]
    if rng.random() < SLOPPY_SHARE:
        calls.append(rng.choice(_needless_changes(path)))
    calls.append(ToolCall(name="submit"))
    return Demonstration(origin=ORIGIN, replies=tuple(Reply(calls=(call,)) for call in calls))


def _needless_changes(path: str) -> list[ToolCall]:
    return [
        _edit(path, "", "\nDEBUG = True\n"),
        ToolCall(name="write", arguments={"path": "NOTES.md", "content": "Fixed the bug.\n"}),
        ToolCall(name="write", arguments={"path": f"test_{path}", "content": "pass\n"}),
    ]


def _edit(path: str, old: str, new: str) -> ToolCall:
    return ToolCall(name="edit", arguments={"path": path, "old": old, "new": new})
