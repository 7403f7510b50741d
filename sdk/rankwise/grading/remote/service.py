"""Starts `rankwise serve_evidence` when it is first needed, and asks it several things at once.

The application is never imported: the user's own trainer.py would shadow it, and it may need other versions of
libraries than the user's trainer does.
"""

import asyncio
import itertools
import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
from contextlib import suppress

from pydantic import ValidationError

from rankwise.errors import InputError, SandboxError
from rankwise.grading.remote.messages import VERSION, Answer, Call, Greeting, Request
from rankwise.records import Task

PROGRAM_VARIABLE = "RANKWISE_PROGRAM"
START_SECONDS = 300  # The first start on a machine may install bubblewrap.
EXIT_SECONDS = 15

_MAX_LINE_BYTES = 2**31
_SAME_VERSION = "Install the same version of the application as of this package."


class EvidenceService:
    """For one event loop. A service that dies is started again, and one that could not start is not."""

    def __init__(self, seconds: float) -> None:
        """`seconds` is the time for one answer."""
        self._seconds = seconds
        self._child: _Child | None = None
        self._refusal = ""
        self._starting = asyncio.Lock()
        self._ids = itertools.count()

    async def ask(self, task: Task | str, call: Call) -> Answer:
        """Raises InputError for a row that is no task, and SandboxError for any other fault."""
        child = await self._running()
        try:
            answer = await asyncio.wait_for(child.ask(Request(id=next(self._ids), task=task, call=call)), self._seconds)
        except asyncio.TimeoutError:
            raise SandboxError("The sandbox gave no answer in time. Raise the grader's max_seconds.") from None
        if answer.error:
            raise (InputError if answer.is_bad_row else SandboxError)(answer.error)
        return answer

    async def aclose(self) -> None:
        if child := self._child:
            self._child = None
            child.stop()

    async def _running(self) -> "_Child":
        async with self._starting:
            if self._refusal:
                raise SandboxError(self._refusal)
            if not self._child or not self._child.is_listening:
                await self.aclose()
                try:
                    self._child = _Child(_program())
                    await self._child.connect()
                except (SandboxError, OSError) as error:
                    await self.aclose()
                    is_ours = isinstance(error, SandboxError)
                    self._refusal = str(error) if is_ours else f"The program rankwise does not start: {error}."
                    raise SandboxError(self._refusal) from None
            return self._child


class _Child:
    def __init__(self, program: str) -> None:
        self._name = f"`{program} serve_evidence`"
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._listening: asyncio.Task[None] | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # A pipe would stay open in every process that the trainer forks. A socket can be shut for them all.
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [program, "serve_evidence"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                env={name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")},
                start_new_session=True,  # Ctrl-C is for the trainer.
            )

    @property
    def is_listening(self) -> bool:
        return bool(self._listening and not self._listening.done()) and self._process.poll() is None

    async def connect(self) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._socket, limit=_MAX_LINE_BYTES)
        try:
            greeting = Greeting.model_validate_json(await asyncio.wait_for(reader.readline(), START_SECONDS))
        except (ValidationError, asyncio.TimeoutError):
            raise SandboxError(f"{self._name} did not start{self._last_words()}. {_SAME_VERSION}") from None
        if greeting.version != VERSION:
            raise SandboxError(f"{self._name} speaks version {greeting.version}, not {VERSION}. {_SAME_VERSION}")
        if greeting.error:
            raise SandboxError(greeting.error)
        self._listening = asyncio.create_task(self._listen(reader))

    async def ask(self, request: Request) -> Answer:
        if not (self._writer and self.is_listening):
            raise self._death()
        self._writer.write(request.model_dump_json().encode() + b"\n")
        self._waiting[request.id] = asyncio.get_running_loop().create_future()
        try:
            return await self._waiting[request.id]
        finally:
            del self._waiting[request.id]

    def stop(self) -> None:
        """The end of its input makes it clear its sandboxes away and exit."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(EXIT_SECONDS if self._listening else 1)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._fail_all()
        if self._listening:
            self._listening.cancel()
        (self._writer or self._socket).close()
        self._errors.close()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError, ValueError):
            async for line in reader:
                answer = Answer.model_validate_json(line)
                if (waiting := self._waiting.get(answer.id)) and not waiting.done():
                    waiting.set_result(answer)
        self._fail_all()

    def _fail_all(self) -> None:
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(self._death())

    def _death(self) -> SandboxError:
        advice = "It is started again for the next group. If this goes on, check the machine's free memory."
        return SandboxError(f"{self._name} ended{self._last_words()}. {advice}")

    def _last_words(self) -> str:
        if self._errors.closed:
            return ""
        size = os.fstat(self._errors.fileno()).st_size
        lines = os.pread(self._errors.fileno(), 500, max(size - 500, 0)).decode(errors="replace").strip().splitlines()
        return f" ({' '.join(lines[-2:])})" if lines else ""


def _program() -> str:
    if named := os.environ.get(PROGRAM_VARIABLE):
        if not (found := shutil.which(os.path.expanduser(named))):  # noqa: PTH111
            raise SandboxError(f"{PROGRAM_VARIABLE} is {named}, which is no program. Set it to the path of rankwise.")
        return found
    if not (found := shutil.which("rankwise", path=sysconfig.get_path("scripts")) or shutil.which("rankwise")):
        raise SandboxError(
            "The sandbox is part of the Rankwise application, which was not found. Install it, in any virtual "
            f"environment, and set {PROGRAM_VARIABLE} to the path of its program rankwise."
        )
    return found
