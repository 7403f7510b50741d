"""A child process in a group of its own, with its output in a file, that cannot outlive this process."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from workers import watchdog
from workers.errors import ServiceError

TAIL_BYTES = 16384


class Child:
    """Leaving the `with` block asks the process to stop, and kills it after `grace` seconds."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        *,
        environment: Mapping[str, str] = os.environ,
        cwd: Path | None = None,
        grace: float = 10,
    ) -> None:
        self.name = name
        self.log = log
        self._grace = grace
        log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                [sys.executable, watchdog.__file__, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                # Without a safe path, a folder named trainer or workers in the working folder would shadow ours.
                env={**environment, "PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"},
                cwd=cwd,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def status(self) -> int | None:
        """The exit status, or None while it runs. It is 128 plus the number of the signal, if one ended it."""
        return self._process.poll()

    def wait(self, seconds: float) -> bool:
        """Whether it has ended within this time."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self.status is not None

    def wait_until(self, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            self.ensure_running()
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {seconds:.0f} seconds")
            time.sleep(0.05)

    def ensure_running(self) -> None:
        if self.status is not None:
            raise self.failure(f"stopped unexpectedly, with status {self.status}")

    def failure(self, what: str) -> ServiceError:
        return ServiceError(f"{self.name} {what}. Its log, {self.log}, ends:\n{self.tail()}")

    def tail(self, lines: int = 20) -> str:
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - TAIL_BYTES))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-lines:])

    def stop(self) -> None:
        try:
            self.ask_to_stop()
            self.wait(self._grace)
        finally:
            self.kill()

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        """Kills it and every descendant, and returns when they are gone."""
        if self._process.stdin and not self._process.stdin.closed:
            self._process.stdin.close()
            if self._process.wait() < 0:  # Somebody killed the watchdog itself, so it has not cleaned up.
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
