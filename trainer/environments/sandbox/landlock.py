"""A sandbox that needs no namespaces: Landlock confines its files, and seccomp does the rest."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
from landlockpy import AccessFS, Ruleset, Scope, supported

from rankwise.errors import SandboxError
from trainer.config import SandboxConfig
from trainer.environments.sandbox.protocol import Command, CommandResult, Limit, OpenSandbox
from trainer.environments.sandbox.seccomp import filter_program
from trainer.environments.sandbox.view import OWN_PYTHON, View
from trainer.environments.sandbox.watchdog import exceeded_limit, shell_with_limits, started, watch
from trainer.files.disk import scratch_folder

_KEEPER = Path(__file__).with_name("keeper.py")
_DEVICES = tuple(Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom"))
_RUN = AccessFS.READ_FILE | AccessFS.EXECUTE
_MAX_SCRATCH_FILES = 20_000


class Landlock:
    name = "Landlock"
    advice = "It needs Linux 6.2 or newer with Landlock turned on, and libseccomp."

    def __init__(self, config: SandboxConfig, view: View) -> None:
        if not supported():
            raise SandboxError("The kernel has no Landlock.")
        with Ruleset(scoped=Scope.SIGNAL) as trial:
            if AccessFS.TRUNCATE not in trial.handled_fs:
                raise SandboxError("The kernel's Landlock is too old to keep files from being emptied.")
            self._filter = filter_program(confines_signals=bool(trial.scoped))
        self.config, self._view = config, view
        # As a virtual environment, Python looks for no packages of the trainer's, which it could list but not read.
        self._python = tempfile.TemporaryDirectory(prefix="rankwise-python-")
        (programs := Path(self._python.name, "bin")).mkdir()
        (programs.parent / "pyvenv.cfg").write_text(
            f"home = {OWN_PYTHON.parent}\ninclude-system-site-packages = false\n"
        )
        for name in ("python", "python3"):
            (programs / name).symlink_to(OWN_PYTHON)
        readable = (*view.shown, *view.uncovered, programs.parent)
        self._rules = [rule for path in readable for rule in _readable(path, view.covered)]
        self._rules += [(device, AccessFS.READ_FILE | AccessFS.WRITE_FILE) for device in _DEVICES]

    def open(self, folder: Path) -> AbstractContextManager[OpenSandbox]:
        return nullcontext(OpenSandbox(str(folder), partial(self._run, folder)))

    def with_python(self, environment: Path | None, imports_repository: bool) -> "Landlock":
        return Landlock(
            self.config, replace(self._view, environment=environment, imports_repository=imports_repository)
        )

    def _run(self, folder: Path, command: Command) -> CommandResult:
        with scratch_folder() as scratch, self._ruleset(folder, scratch) as ruleset:
            variables = self._view.variables(Path(self._python.name, "bin"), str(folder), str(scratch))
            keeper = [sys.executable, "-I", "-S", str(_KEEPER), str(ruleset.fileno()), self._filter.hex(), str(folder)]
            argv = [*keeper, *shell_with_limits(self.config), *command.argv]
            with started(self.name, argv, command.stdin, variables, [ruleset.fileno()]) as process:
                return watch(process, command, partial(self._exceeded_limit, process.pid, scratch), process.terminate)

    def _ruleset(self, *writable: Path) -> Ruleset:
        ruleset = Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET)
        try:
            for folder in writable:
                ruleset.allow_path(folder, ruleset.handled_fs & ~(AccessFS.MAKE_BLOCK | AccessFS.MAKE_CHAR))
        except OSError as error:
            raise SandboxError(f"Landlock did not start ({error}).") from None
        for path, access in self._rules:
            with suppress(OSError):  # It is gone, or the trainer itself may not read it.
                ruleset.allow_path(path, access)
        return ruleset

    def _exceeded_limit(self, keeper: int, scratch: Path) -> Limit | None:
        """The keeper's first descendant is our own shell, which does not count."""
        with suppress(psutil.Error):  # The sandbox has just ended.
            processes = [Path(f"/proc/{one.pid}") for one in psutil.Process(keeper).children(recursive=True)[1:]]
            return exceeded_limit(processes, _used_bytes(scratch), self.config)
        return None


def _readable(path: Path, covered: Sequence[Path]) -> Iterator[tuple[Path, AccessFS]]:
    """Landlock can only allow, so the way to a covered folder is allowed piece by piece. Names in it can be listed."""
    if not any(path in folder.parents for folder in covered):
        yield path, _RUN | AccessFS.READ_DIR if path.is_dir() else _RUN
        return
    yield path, AccessFS.READ_DIR
    for child in path.iterdir():
        if child not in covered and not child.is_symlink():
            yield from _readable(child, covered)


def _used_bytes(scratch: Path) -> int:
    """More entries than can be counted in time count as too much."""
    folders, total, count = [str(scratch)], 0, 0
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if (count := count + 1) > _MAX_SCRATCH_FILES:
                    return sys.maxsize
                total += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return total
