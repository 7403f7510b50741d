"""A rollout's session in a sandbox. It is all that a harness knows of where its commands run and its files lie."""

import threading
from asyncio import CancelledError
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from rankwise.diffs import make_patch
from rankwise.errors import SandboxError
from rankwise.records import Files
from trainer.cpus import Offload
from trainer.environments.sandbox import CommandResult
from trainer.environments.task_environment import TaskEnvironment

T = TypeVar("T")


@dataclass(frozen=True)
class Diff:
    files: Files  # All text files of the repository, as they stand.
    patch: str  # From the files that the session began with.


class Session:
    """Use it with `async with`. `read` and `write` raise WorkspaceError for a path that the model got wrong.

    The repository's files last from one command to the next. No process, shell variable or change of folder does.
    Under bubblewrap and Landlock, each command gets empty scratch space. In a container, /tmp lasts too, even after a
    command was stopped at a limit, and its files count as memory. It is lost only if the container must be replaced.
    """

    def __init__(self, environment: TaskEnvironment, files: Files, offload: Offload) -> None:
        self._start = files
        self._workspace = environment.workspace(files)
        self._command_seconds = environment.sandbox.config.command_seconds
        self._offload = offload
        # The few files of a task without a checkout are quicker to handle than a free thread is to wait for.
        self._offload_files = offload if environment.checkout else Offload(deterministic=True)
        self._lock = threading.Lock()  # A thread goes on using the workspace after its caller was cancelled.

    async def __aenter__(self) -> Self:
        try:
            await self._offload_files(self._locked, self._workspace.__enter__)
        except CancelledError:
            self._close_in_background()
            raise
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None or isinstance(error, Exception):
            await self.close()
        else:
            self._close_in_background()

    async def exec(self, command: str, seconds: float) -> CommandResult:
        """Run a shell command in the repository's root. The sandbox's own time limit also holds."""
        return await self._offload(self._locked, self._workspace.run, command, min(seconds, self._command_seconds))

    async def read(self, path: str) -> str:
        return self._locked(self._workspace.read, path)

    async def write(self, path: str, text: str) -> None:
        self._locked(self._workspace.write, path, text)

    async def diff(self) -> Diff:
        files = await self._offload_files(self._locked, self._workspace.files)
        return Diff(files, make_patch(self._start, files))

    async def close(self) -> None:
        """Ends a command that is still running, and removes the files and the container."""
        try:
            await self._offload_files(self._close)
        except CancelledError:
            self._close_in_background()
            raise

    def _locked(self, work: Callable[..., T], *arguments: object) -> T:
        with self._lock:
            if self._workspace.interrupted.is_set():
                raise SandboxError("The session is closed.")
            return work(*arguments)

    def _close(self) -> None:
        self._workspace.interrupted.set()
        with self._lock:
            self._workspace.__exit__()

    def _close_in_background(self) -> None:
        """For a cancelled caller. No cancellation reaches this thread, and Python waits for it before exiting."""
        threading.Thread(target=self._close).start()
