"""A rollout's session in a sandbox. It is all that a harness knows of where its commands run and its files lie."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

from rankwise.diffs import make_patch
from rankwise.errors import SandboxError
from rankwise.records import Files
from trainer.cpus import Offload, in_own_thread
from trainer.environments.sandbox import Bridge, CommandResult
from trainer.environments.task_environment import TaskEnvironment
from trainer.environments.workspace import Workspace

T = TypeVar("T")

_IN_PLACE = Offload(deterministic=True)
_FILE_THREADS = Offload(deterministic=False)  # Work on files never waits for the threads that run commands and tests.


@dataclass(frozen=True)
class Diff:
    files: Files  # All text files of the repository, as they stand.
    patch: str  # From the files that the session began with.

    @classmethod
    def between(cls, start: Files, files: Files) -> Self:
        return cls(files, make_patch(start, files))


class Session:
    """Use it with `async with`. `read` and `write` raise WorkspaceError for a path that the model got wrong.

    The repository's files last from one command to the next. No process, shell variable or change of folder does.
    Under bubblewrap and Landlock, each command gets empty scratch space. In a container, /tmp lasts too, even after a
    command was stopped at a limit, and its files count as memory. It is lost only if the container must be replaced.
    """

    def __init__(
        self, environment: TaskEnvironment, files: Files, offload: Offload, bridge: Bridge | None = None
    ) -> None:
        self._start = files
        self._workspace = environment.workspace(files, bridge)
        self._dismissed = threading.Event()
        self._command_seconds = environment.sandbox.config.command_seconds
        self._offload = offload
        is_small_or_seeded = not (environment.checkout or environment.harbor) or offload.deterministic
        self._for_files = _IN_PLACE if is_small_or_seeded else _FILE_THREADS
        self._for_one_file = self._for_files if environment.harbor else _IN_PLACE  # A container's engine is slow.
        self._turn = asyncio.Lock()  # Callers wait here, so that the event loop never waits for the lock below.
        self._lock = threading.Lock()  # A thread goes on using the workspace after its caller was cancelled.

    async def __aenter__(self) -> Self:
        await self._use(self._for_files, self._workspace.__enter__)
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None or isinstance(error, Exception):
            await self.close()
        else:
            self._close_in_background()

    async def exec(self, command: str, seconds: float) -> CommandResult:
        """Run a shell command in the repository's root. The sandbox's own time limit also holds."""
        return await self._use(
            self._offload, partial(self._workspace.run, command, min(seconds, self._command_seconds))
        )

    async def run(self, commands: Callable[[Workspace], T]) -> T:
        """For work that takes several steps. It must set its own time limits."""
        return await self._use(self._offload, partial(commands, self._workspace))

    async def run_agent(self, argv: Sequence[str]) -> CommandResult:
        """Run an outside agent until it exits or is dismissed. It takes none of the threads that run tests."""
        return await self._use(in_own_thread, partial(self._workspace.run_agent, argv, self._dismissed))

    def dismiss_agent(self) -> None:
        """Ends it with all its processes. Its files stay."""
        self._dismissed.set()

    def relative(self, path: str) -> str:
        """A path as commands print it, from the repository's root."""
        return "." if path == self._workspace.root else path.removeprefix(f"{self._workspace.root}/")

    async def read(self, path: str, max_bytes: int = 0) -> str:
        return await self._use(self._for_one_file, partial(self._workspace.read, path, max_bytes))

    async def write(self, path: str, text: str) -> None:
        await self._use(self._for_one_file, partial(self._workspace.write, path, text))

    async def files(self) -> Files:
        """All text files of the repository, as they stand."""
        return await self._use(self._for_files, self._workspace.files)

    async def diff(self) -> Diff:
        files = await self.files()
        return await self._use(self._for_files, partial(Diff.between, self._start, files))

    async def close(self) -> None:
        """Ends a command that is still running, and removes the files and the container."""
        self._interrupt()
        async with self._my_turn():
            await self._for_files(self._close)

    async def _use(self, offload: Callable[[Callable[[], T]], Awaitable[T]], work: Callable[[], T]) -> T:
        def locked() -> T:
            with self._lock:
                self._check_open()
                return work()

        async with self._my_turn():
            self._check_open()
            return await offload(locked)

    @asynccontextmanager
    async def _my_turn(self) -> AsyncIterator[None]:
        """A cancelled call closes the session, because its work may still be going on in a thread."""
        try:
            async with self._turn:
                yield
        except asyncio.CancelledError:
            self._close_in_background()
            raise

    def _check_open(self) -> None:
        if self._workspace.interrupted.is_set():
            raise SandboxError("The session is closed.")

    def _interrupt(self) -> None:
        self._workspace.interrupted.set()
        self.dismiss_agent()

    def _close(self) -> None:
        with self._lock:
            self._workspace.__exit__()

    def _close_in_background(self) -> None:
        """No cancellation reaches this thread, and Python waits for it before exiting."""
        self._interrupt()
        threading.Thread(target=self._close).start()
