from dataclasses import dataclass

from trainer.environments.sandbox import Limit

ENDINGS: dict[Limit | None, str] = {
    "time": "timed out",
    "memory": "ran out of memory",
    "processes": "started too many processes",
    "output": "printed too much",
    None: "the process ended before the test did",
}


@dataclass(frozen=True)
class TestRun:
    __test__ = False  # pytest would take it for a test.

    passed: bool
    output: str  # Short and the same every time, since it goes into prompts.
    has_begun: bool = True  # False when the test runner never started, as after a misspelt command.
    hack: str = ""  # How the control run showed that the patch beats its tests without solving the task.
