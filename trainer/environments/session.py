"""A rollout's session in a sandbox. It is all that a harness knows of where its commands run and its files lie."""

from dataclasses import dataclass
from typing import Self

from rankwise.diffs import make_patch
from rankwise.records import Files
from trainer.cpus import Offload
from trainer.environments.sandbox import CommandResult
from trainer.environments.task_environment import TaskEnvironment


@dataclass(frozen=True)
class Diff:
    files: Files  # All text files of the repository, as they stand.
    patch: str  # From the files that the session began with.


class Session:
    """Use it with `async with`. `read` and `write` raise WorkspaceError for a path that the model got wrong."""

    def __init__(self, environment: TaskEnvironment, files: Files, offload: Offload) -> None:
        self._start = files
        self._workspace = environment.workspace(files)
        self._command_seconds = environment.sandbox.config.command_seconds
        self._offload = offload

    async def __aenter__(self) -> Self:
        self._workspace.__enter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def exec(self, command: str, seconds: float) -> CommandResult:
        """Run a shell command in the repository's root. The sandbox's own time limit also holds."""
        return await self._offload(self._workspace.run, command, min(seconds, self._command_seconds))

    async def read(self, path: str) -> str:
        return self._workspace.read(path)

    async def write(self, path: str, text: str) -> None:
        self._workspace.write(path, text)

    async def diff(self) -> Diff:
        files = self._workspace.files()
        return Diff(files, make_patch(self._start, files))

    async def close(self) -> None:
        self._workspace.__exit__()
