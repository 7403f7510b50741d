"""Runs the real `rankwise` program, and waits for things to happen."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import httpx
import psutil

from rankwise.records import Task
from workers.stack.instance import SECRETS

T = TypeVar("T")

RANKWISE = [sys.executable, str(Path(__file__).parents[2] / "manage.py")]

# Changes to a tiny run, for the uploaded set "tiny". It learns too slowly to run out of mixed groups, so never ends.
ENDLESS = {"steps": 10_000, "tasks": {"train": ["tiny"]}, "update": {"learning_rate": 1e-9}}

TASK = Task(
    id="double",
    statement="Fix double().",
    files={"double.py": "def double(x):\n    return x\n"},
    hidden_tests={"test_double.py": "from double import double\n\n\ndef test_double():\n    assert double(2) == 4\n"},
    reference={"double.py": "def double(x):\n    return 2 * x\n"},
)


def eventually(condition: Callable[[], T | None], seconds: float = 120) -> T:
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not true after {seconds} seconds."
        time.sleep(0.1)
    return value


def alive(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def user_environment(home: Path, **variables: str) -> dict[str, str]:
    """As in a new terminal: nothing of the test run's own services."""
    ours = {*SECRETS, "RANKWISE_ALLOWED_HOSTS", "DJANGO_SETTINGS_MODULE"}
    inherited = {name: value for name, value in os.environ.items() if name not in ours}
    return inherited | {"RANKWISE_HOME": str(home)} | variables


def rankwise(home: Path, *arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
    command = [*RANKWISE, *map(str, arguments)]
    return subprocess.run(command, env=user_environment(home, **variables), capture_output=True, text=True, check=False)


class Program:
    """A `rankwise` command in the background."""

    def __init__(self, home: Path, *arguments: object, under: Iterable[object] = (), **variables: str) -> None:
        self.home = home
        command = [*map(str, under), *RANKWISE, *map(str, arguments)]
        self._output = home.with_name(f"output-{time.monotonic_ns()}.txt")
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                command, env=user_environment(home, **variables), stdout=output, stderr=output
            )

    def __enter__(self):
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        finally:
            self.process.kill()
            print(self.output, *(log.read_text() for log in self.home.glob("logs/w*.log")), sep="\n")

    @property
    def output(self) -> str:
        return self._output.read_text()

    def printed(self, pattern: str) -> str:
        eventually(lambda: self.process.poll() is not None or re.search(pattern, self.output))
        match = re.search(pattern, self.output)
        assert match, self.output
        return match[0]

    def descendants(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children(recursive=True)

    def descendant(self, *words: str) -> psutil.Process:
        """The innermost one with these words in its command, and so not its watchdog or launcher."""
        found = []
        for process in self.descendants():
            with suppress(psutil.Error):
                if " ".join(words) in " ".join(process.cmdline()):
                    found.append(process)
        return next(process for process in found if not set(process.children()) & set(found))

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.process.send_signal(number)
        return self.process.wait(60)


class Up(Program):
    def __init__(self, home: Path, *arguments: object, **variables: str) -> None:
        super().__init__(home, "up", "--port", "0", *arguments, **variables)

    def __enter__(self):
        self.link = self.printed(r"http://\S+(?=\n)")
        self.url = self.link.partition("/sign-in")[0]
        return self

    @cached_property
    def token(self) -> str:
        return rankwise(self.home, "token").stdout.splitlines()[-1]

    @contextmanager
    def api(self) -> Iterator[httpx.Client]:
        headers = {"Authorization": f"Bearer {self.token}"}
        with httpx.Client(base_url=f"{self.url}/api/v1/", headers=headers, timeout=60, trust_env=False) as client:
            yield client
