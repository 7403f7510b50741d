"""A task's own image, through Podman or Docker. Each command gets a new container, and no image is ever pulled."""

import os
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rankwise.errors import SandboxError
from trainer.config import SandboxConfig
from trainer.environments.sandbox.protocol import CommandResult
from trainer.environments.sandbox.view import VARIABLES
from trainer.environments.sandbox.watchdog import START_SECONDS, shell_with_limits, started, watch

ENGINE_VARIABLE, ARGUMENTS_VARIABLE = "RANKWISE_CONTAINER_ENGINE", "RANKWISE_CONTAINER_ARGS"

_ISOLATION = ("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only", "--pull=never")
_TESTBED = "/opt/miniconda3/envs/testbed/bin"  # Where the images of the SWE-bench family keep their Python.
_COPY_SECONDS = 1800


@dataclass(frozen=True)
class Engine:
    command: tuple[str, ...]

    @property
    def name(self) -> str:
        return Path(self.command[0]).name

    def ask(self, *arguments: str, seconds: float = START_SECONDS) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run([*self.command, *arguments], capture_output=True, text=True, timeout=seconds)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SandboxError(f"{self.name} does not answer: {error}") from None

    def image_id(self, image: str) -> str:
        """Empty if the image is not here."""
        return self.ask("image", "inspect", "--format={{.Id}}", image).stdout.strip()

    def copy_out(self, image: str, path: str, folder: Path) -> bool:
        """Whether the image has that folder."""
        if not (container := self.ask("create", "--pull=never", image, "true").stdout.strip()):
            raise SandboxError(f"{self.name} cannot make a container of {image}.")
        try:
            return not self.ask(
                "cp", f"{container}:{path.rstrip('/')}/.", str(folder), seconds=_COPY_SECONDS
            ).returncode
        finally:
            self.ask("rm", "--force", container)


def find_engine() -> Engine | None:
    return _working(os.environ.get(ENGINE_VARIABLE, ""))


@cache
def _working(named: str) -> Engine | None:
    engines = [Engine(tuple(shlex.split(named)))] if named else [Engine(("podman",)), Engine(("docker",))]
    return next((one for one in engines if shutil.which(one.command[0]) and not one.ask("info").returncode), None)


@dataclass(frozen=True)
class Container:
    engine: Engine
    image: str
    cwd: str  # The working folder hides what the image has there, its history included.
    config: SandboxConfig

    @property
    def name(self) -> str:
        return self.engine.name

    def root_of(self, folder: Path) -> str:
        return self.cwd

    def run(
        self, argv: Sequence[str], folder: Path, seconds: float, *, stdin: bytes = b"", output_bytes: int | None = None
    ) -> CommandResult:
        """The engine holds memory and processes to their limits."""
        name, config = f"rankwise-{secrets.token_hex(8)}", self.config
        variables = VARIABLES | {"HOME": "/tmp", "PYTHONPATH": f"{self.cwd}:{self.cwd}/src"}
        # The container belongs to the engine, not to us, so it has a timer of its own in case the trainer dies.
        before = f'(sleep {int(seconds) + 5}; kill -9 -1) >/dev/null 2>&1 & PATH="{_TESTBED}:$PATH"; '
        shell, *script = shell_with_limits(config, before)
        command = [
            *(*self.engine.command, "run", "--rm", "--interactive", f"--name={name}", *_ISOLATION),
            *(f"--memory={config.memory_mb}m", f"--pids-limit={config.max_processes + 3}", "--tmpfs=/tmp:exec"),
            *(f"--volume={folder}:{self.cwd}", f"--workdir={self.cwd}", f"--entrypoint={shell}"),
            *(["--user=0", "--http-proxy=false"] if self.name == "podman" else [f"--user={os.getuid()}:{os.getgid()}"]),
            *(f"--env={key}={value}" for key, value in variables.items()),
            *(*shlex.split(os.environ.get(ARGUMENTS_VARIABLE, "")), self.image, *script, *argv),
        ]
        with started(self.name, command, stdin, os.environ) as process:

            def end() -> None:
                process.kill()  # First, since it may be stuck on output that nobody reads.
                self.engine.ask("kill", name)
                self.engine.ask("rm", "--force", name)

            return watch(process, seconds, output_bytes or config.max_output_bytes, lambda: None, end)
