"""A sandbox made of Linux namespaces, through bubblewrap. It shares the host's kernel and filters no system calls."""

import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from trainer.config import SandboxConfig
from trainer.errors import SandboxError
from trainer.sandbox.mounts import PYTHON_FOLDER, WORKING_FOLDER, mount_options
from trainer.sandbox.protocol import CommandResult, Limit
from trainer.sandbox.watchdog import WATCH_SECONDS, exceeded_limit

MAX_FILE_BYTES = 64 * 2**20

_START_SECONDS = 60
_STARTED = b"\0"
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--hostname", "sandbox", "--as-pid-1", "--die-with-parent")
_ENVIRONMENT = {
    "PATH": f"{PYTHON_FOLDER}:/usr/local/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
}


class Bubblewrap:
    def __init__(self, program: str, config: SandboxConfig, private: Iterable[Path]) -> None:
        self.config = config
        self._options = [program, *_ISOLATION, "--new-session", *mount_options(private)]
        # This shell is process 1, so the kernel ends every other process before bwrap returns. It sets the limits,
        # because `preexec_fn` would fork the whole trainer. Its NUL tells a command's failure from bwrap's own, and
        # cannot be written if we died before --die-with-parent took hold.
        self._launcher = (
            f"ulimit -c 0; ulimit -d {config.memory_mb * 1024}; ulimit -f {MAX_FILE_BYTES // 512}; "
            r'printf "\0" && "$@"; exit $?'
        )

    def run(
        self, argv: Sequence[str], folder: Path, seconds: float, *, stdin: bytes = b"", output_bytes: int | None = None
    ) -> CommandResult:
        try:
            with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as info:
                source.write(stdin)
                source.seek(0)
                options = [*self._options, "--bind", str(folder), WORKING_FOLDER, "--chdir", WORKING_FOLDER]
                with subprocess.Popen(
                    [*options, "--info-fd", str(info.fileno()), "/bin/sh", "-c", self._launcher, "sh", *argv],
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[info.fileno()],
                    env=_ENVIRONMENT,
                    start_new_session=True,  # Ctrl-C is the trainer's to handle.
                ) as process:
                    try:
                        return self._supervise(process, info, seconds, output_bytes or self.config.max_output_bytes)
                    finally:
                        process.kill()
        except OSError as error:
            raise SandboxError(f"bubblewrap cannot be started: {error}.") from None

    def _supervise(
        self, process: subprocess.Popen[bytes], info: IO[bytes], seconds: float, output_bytes: int
    ) -> CommandResult:
        assert process.stdout
        pipe = process.stdout.fileno()
        _await_start(pipe)
        first_pid = json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"]
        output = bytearray()
        limit: Limit | None = None
        deadline, next_look = time.monotonic() + seconds, time.monotonic() + WATCH_SECONDS
        # bwrap holds the pipe open until it exits, whatever the command closes.
        while not limit and (chunk := _read(pipe, WATCH_SECONDS)) != b"":
            output += chunk or b""
            if len(output) > output_bytes:
                limit = "output"
            elif time.monotonic() > deadline:
                limit = "time"
            elif time.monotonic() > next_look:
                limit = exceeded_limit(first_pid, self.config)
                next_look = time.monotonic() + WATCH_SECONDS
        if limit and process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(first_pid, signal.SIGKILL)
        if process.wait() < 0:
            raise SandboxError(f"bubblewrap was ended from outside, by signal {-process.returncode}.")
        return CommandResult(output[:output_bytes].decode(errors="replace"), process.returncode, limit)


def open_bubblewrap(config: SandboxConfig, private: Sequence[Path]) -> Bubblewrap:
    program = shutil.which("bwrap")
    if not program:
        raise SandboxError(
            "No sandbox: bwrap is not on PATH. Install the bubblewrap package, or let `rankwise up` install it."
        )
    sandbox = Bubblewrap(program, config, private)
    try:
        with tempfile.TemporaryDirectory() as folder:
            trial = sandbox.run(["python", "-c", "import zlib"], Path(folder), _START_SECONDS)
            crowded = Bubblewrap(program, config.model_copy(update={"max_processes": 0}), private)
            watched = crowded.run(["sleep", "5"], Path(folder), _START_SECONDS).limit == "processes"
    except SandboxError as error:
        raise SandboxError(
            f"No sandbox: {error} It needs user namespaces. Start a container with --privileged; on a host, allow "
            "them with sysctl (user.max_user_namespaces above 0, kernel.apparmor_restrict_unprivileged_userns=0)."
        ) from None
    if trial.exit_code:
        raise SandboxError(
            f"No sandbox: Python does not run inside bubblewrap ({trial.output.strip()}). "
            "Use a Python whose libraries lie under its own prefix or under /usr."
        )
    if not watched:
        raise SandboxError(
            "No sandbox: its processes cannot be seen through /proc, so their number and memory cannot be limited. "
            "Use a bwrap that is not setuid, on a kernel with user namespaces."
        )
    return sandbox


def _await_start(pipe: int) -> None:
    complaint = b""
    while (byte := _read(pipe, _START_SECONDS, size=1)) != _STARTED:
        if not byte:
            cause = complaint.decode(errors="replace").strip().rstrip(".") or "no message"
            raise SandboxError(f"bubblewrap did not start ({cause}).")
        complaint += byte


def _read(pipe: int, seconds: float, size: int = 65536) -> bytes | None:
    """Empty at the end of the output, and None when nothing came in time."""
    waiting = select.poll()
    waiting.register(pipe, select.POLLIN)
    return os.read(pipe, size) if waiting.poll(seconds * 1000) else None
