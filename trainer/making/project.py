"""A repository at one commit, with its environment built and its tests run."""

from dataclasses import dataclass
from pathlib import Path

from rankwise.records import Files, Task
from trainer.making.languages import Coverage, Language


@dataclass(frozen=True)
class Project:
    clone: Path  # For reading its history.
    base: Task  # Its `repo` has the commit, the build and the test command, and no patch.
    language: Language
    files: Files
    passing: frozenset[str]  # The tests that passed in every run.
    seconds: float  # That the whole test command took.
    coverage: Coverage  # For tasks from history, it is empty if it could not be measured.
    unreliable: frozenset[str] = frozenset()  # The tests that are flaky, or that always fail.
    asked_packages: tuple[str, ...] = ()  # In `base`, they lie among the versions that the build chose.
