"""A task's own image, through Podman or Docker. A workspace gets one container, and no image is ever pulled."""

import os
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from subprocess import PIPE, STDOUT

from rankwise.errors import SandboxError
from trainer.config import SandboxConfig
from trainer.environments.sandbox.protocol import Command, CommandResult, OpenSandbox
from trainer.environments.sandbox.view import VARIABLES
from trainer.environments.sandbox.watchdog import START_SECONDS, await_ready, shell_with_limits, started, watch

ENGINE_VARIABLE, ARGUMENTS_VARIABLE = "RANKWISE_CONTAINER_ENGINE", "RANKWISE_CONTAINER_ARGS"

_ISOLATION = ("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only", "--pull=never")
_TESTBED = "/opt/miniconda3/envs/testbed/bin"  # Where the images of the SWE-bench family keep their Python.
_COPY_SECONDS, _STOP_SECONDS = 1800, 10
_OWN_PROCESSES = 3  # Process 1, its reader, and the shell around a command.
# The container's process 1. For each line of input it kills all other processes, and prints a NUL once they are gone.
# It exits at the end of its input, so the container does not outlive even a trainer that is killed.
# A shell collects dead orphans only while it waits for a child, which is what the two subshells are for.
_INIT = r"""
printf '\0'
while :; do
    (read -r line)
    case $? in
    0) while kill -9 -1; do (:); done; printf '\0' ;;
    1) exit 0 ;;
    esac
done 2>/dev/null
"""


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
        source = f"{path.rstrip('/')}/."
        if not (container := self.ask("create", "--pull=never", image, "true").stdout.strip()):
            raise SandboxError(f"{self.name} cannot make a container of {image}.")
        try:
            return not self.ask("cp", f"{container}:{source}", str(folder), seconds=_COPY_SECONDS).returncode
        finally:
            self.ask("rm", "--force", container)


def find_engine() -> Engine | None:
    return _first_working_engine(os.environ.get(ENGINE_VARIABLE, ""))


@cache
def _first_working_engine(named: str) -> Engine | None:
    engines = [Engine(tuple(shlex.split(named)))] if named else [Engine(("podman",)), Engine(("docker",))]
    return next((one for one in engines if shutil.which(one.command[0]) and not one.ask("info").returncode), None)


@dataclass(frozen=True)
class ImageSandbox:
    engine: Engine
    image: str
    cwd: str  # The working folder hides what the image has there, its history included.
    config: SandboxConfig

    @property
    def name(self) -> str:
        return self.engine.name

    @contextmanager
    def open(self, folder: Path) -> Iterator[OpenSandbox]:
        with closing(_Container(self, folder)) as container:
            yield OpenSandbox(self.cwd, container.run)

    def with_python(self, environment: Path | None, imports_repository: bool) -> "ImageSandbox":
        """An image brings its own Python."""
        return self


class _Container:
    """It starts with the first command. The engine holds its memory and processes to their limits."""

    def __init__(self, sandbox: ImageSandbox, folder: Path) -> None:
        self._sandbox, self._engine, self._folder = sandbox, sandbox.engine, folder
        self._user, self._group = (0, 0) if sandbox.name == "podman" else (os.getuid(), os.getgid())
        self._name = ""
        self._init: subprocess.Popen[bytes] | None = None  # The engine's client, whose pipes lead to process 1.

    def run(self, command: Command) -> CommandResult:
        try:
            with ExitStack() as stack:
                process = self._begin(command, stack)
                return watch(process, command, lambda: None, process.kill)
        finally:
            self._kill_processes()

    def close(self) -> None:
        """No process of the container is left when this returns."""
        init, self._init = self._init, None
        if init is None:
            return
        with suppress(subprocess.TimeoutExpired):
            init.communicate(timeout=_STOP_SECONDS)  # This closes its input.
        if init.returncode != 0:
            init.kill()
            init.wait()
            self._engine.ask("kill", self._name)
            self._engine.ask("rm", "--force", self._name)
            if self._engine.ask("ps", "--quiet", f"--filter=name={self._name}").stdout.strip():
                raise SandboxError(f"{self._engine.name} cannot stop the container {self._name}.")

    def _begin(self, command: Command, stack: ExitStack) -> subprocess.Popen[bytes]:
        """Earlier commands may have spoilt the container, as by filling its memory with files. Then it is replaced."""
        if self._init:
            with suppress(SandboxError):
                return stack.enter_context(self._exec(command))
            self.close()
        self._start()
        return stack.enter_context(self._exec(command))

    def _exec(self, command: Command) -> AbstractContextManager[subprocess.Popen[bytes]]:
        shell = shell_with_limits(self._sandbox.config, before=f'exec 2>&1; PATH="{_TESTBED}:$PATH"; ')
        options = ("exec", "--interactive", f"--user={self._user}:{self._group}", self._name)
        argv = [*self._engine.command, *options, *shell, *command.argv]
        return started(self._engine.name, argv, command.stdin, os.environ)

    def _start(self) -> None:
        """Process 1 is in a group of its own, so the kernel lets no command trace it or open its pipes."""
        engine, config, cwd = self._engine, self._sandbox.config, self._sandbox.cwd
        self._name = f"rankwise-{secrets.token_hex(8)}"
        variables = VARIABLES | {"HOME": "/tmp", "PYTHONPATH": f"{cwd}:{cwd}/src"}
        argv = [
            *(*engine.command, "run", "--rm", "--interactive", f"--name={self._name}", *_ISOLATION),
            *(f"--memory={config.memory_mb}m", f"--pids-limit={config.max_processes + _OWN_PROCESSES}"),
            *("--tmpfs=/tmp:exec", f"--volume={self._folder}:{cwd}", f"--workdir={cwd}"),
            *(f"--user={self._user}:{self._group + 1}", "--entrypoint=/bin/sh"),
            *(["--http-proxy=false"] if engine.name == "podman" else []),
            *(f"--env={key}={value}" for key, value in variables.items()),
            *(*shlex.split(os.environ.get(ARGUMENTS_VARIABLE, "")), self._sandbox.image, "-c", _INIT),
        ]
        try:
            self._init = subprocess.Popen(  # Podman leaves a file named "oom" in its working folder.
                argv, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=STDOUT, cwd=self._folder.parent, start_new_session=True
            )
        except OSError as error:
            raise SandboxError(f"{engine.name} cannot be started: {error}.") from None
        await_ready(engine.name, self._init)

    def _kill_processes(self) -> None:
        """Unless process 1 confirms that it is alone, the container goes, and the next command starts a new one."""
        if not (init := self._init) or not init.stdin:
            return
        try:
            init.stdin.write(b"\n")
            await_ready(self._engine.name, init, _STOP_SECONDS)
        except (OSError, SandboxError):
            status = init.poll() or 0
            self.close()
            if status < 0:
                raise SandboxError(f"The sandbox was ended from outside, by signal {-status}.") from None
