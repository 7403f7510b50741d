"""What differs between the languages whose projects can become tasks. Each has a module that follows `Language`."""

from collections.abc import Collection, Iterator, Mapping
from typing import Protocol

from rankwise.records import BuildTool, Files
from trainer.environments.task_environment import TaskEnvironment

# For each path, the lines that ran, counted from 1, with the test files that ran them where the tool tells.
Coverage = Mapping[str, Mapping[int, frozenset[str]]]


class Language(Protocol):
    @property
    def TOOL(self) -> BuildTool: ...  # noqa: N802

    def is_project(self, files: Files) -> bool: ...

    def is_source(self, path: str) -> bool:
        """Whether it is the project's own code: no test, example, build script, or generated or vendored file."""

    def test_commands(self, environment: TaskEnvironment) -> Iterator[str]:
        """The likeliest first. Each reports on every test, goes on after a failure, and runs no linter."""

    def narrowed(self, command: str, test_files: Collection[str]) -> str:
        """A command that runs only these files, or the same one if its runner cannot be told."""

    def coverage(self, environment: TaskEnvironment, command: str, seconds: float) -> Coverage:
        """Runs the tests once. Raises NotRunnableError."""
