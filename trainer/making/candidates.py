"""A change that may become a task, and what the tests said of it."""

from dataclasses import dataclass

from rankwise.records import Repo
from trainer.verification.reports import TestResult


@dataclass(frozen=True)
class Candidate:
    name: str  # Becomes the task's id. It is the same for the same change, whatever the seed.
    description: str  # For the person who makes the tasks. It gives the fix away.
    repo: Repo  # With its commit and patches, and as yet without lists of tests.
    functions: frozenset[str]  # That the fix changes, as "calc.py::Parser.read", or a path for code outside any.
    faulty_lines: dict[str, tuple[int, ...]]
    test_files: frozenset[str] = frozenset()  # That reach the change, where that is known.
    message: str = ""  # Of the commit that fixed it.


@dataclass(frozen=True)
class Symptoms:
    failures: tuple[TestResult, ...]  # Of the tests that go from red to green, on the starting code.
    tests: dict[str, str]  # The text of the files that hold them.
    output: str  # What the test command printed.


class UnfitCandidateError(Exception):
    """It says why a candidate cannot be a task."""
