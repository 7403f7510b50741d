"""A sandbox made of Linux namespaces, through bubblewrap. It shares the host's kernel and filters no system calls."""

import json
import os
import shutil
import signal
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rankwise.errors import SandboxError
from trainer.config import SandboxConfig
from trainer.environments.sandbox.protocol import CommandResult, Limit
from trainer.environments.sandbox.view import OWN_PYTHON, SYSTEM, View
from trainer.environments.sandbox.watchdog import exceeded_limit, shell_with_limits, started, watch

WORKING_FOLDER = "/repo"
PYTHON_FOLDER = Path("/python")
SCRATCH_FOLDERS = ("/tmp", "/dev/shm")  # Held in memory, and counted as such.

_HOSTS = Path(__file__).with_name("hosts")  # Test runners such as Vitest look up "localhost".
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--hostname", "sandbox", "--as-pid-1", "--die-with-parent")


class Bubblewrap:
    name = "bubblewrap"
    advice = (
        "It needs user namespaces. Start a container with --privileged; on a host, allow them with sysctl "
        "(user.max_user_namespaces above 0, kernel.apparmor_restrict_unprivileged_userns=0)."
    )

    def __init__(self, config: SandboxConfig, view: View) -> None:
        if not (program := shutil.which("bwrap")):
            raise SandboxError("bwrap is not on PATH. Install the bubblewrap package, or let `rankwise up` install it.")
        self.config, self.view = config, view
        self._options = [program, *_ISOLATION, "--new-session", *_mounts(view)]

    def root_of(self, folder: Path) -> str:
        return WORKING_FOLDER

    def run(
        self, argv: Sequence[str], folder: Path, seconds: float, *, stdin: bytes = b"", output_bytes: int | None = None
    ) -> CommandResult:
        """The shell is process 1, so the kernel ends every other process before bwrap returns."""
        variables = self.view.variables(PYTHON_FOLDER, WORKING_FOLDER, SCRATCH_FOLDERS[0])
        with tempfile.TemporaryFile() as info:
            options = [
                "--bind",
                str(folder),
                WORKING_FOLDER,
                "--chdir",
                WORKING_FOLDER,
                "--info-fd",
                str(info.fileno()),
            ]
            command = [*self._options, *options, *shell_with_limits(self.config), *argv]
            with started(self.name, command, stdin, variables, [info.fileno()]) as process:
                first_pid = json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"]
                most = output_bytes or self.config.max_output_bytes
                return watch(process, seconds, most, lambda: self._look(first_pid), lambda: _kill(first_pid))

    def _look(self, first_pid: int) -> Limit | None:
        """`first_pid` is the host's number for the sandbox's process 1, which is ours and does not count."""
        root = f"/proc/{first_pid}/root"
        with suppress(OSError):  # The sandbox has just ended.
            processes = [entry for entry in Path(root, "proc").iterdir() if entry.name.isdigit() and entry.name != "1"]
            usages = [os.statvfs(root + folder) for folder in SCRATCH_FOLDERS]
            return exceeded_limit(processes, sum((u.f_blocks - u.f_bfree) * u.f_frsize for u in usages), self.config)
        return None


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def _mounts(view: View) -> list[str]:
    """Everything but the working folder."""
    options = ["--proc", "/proc", "--dev", "/dev", "--ro-bind", str(_HOSTS), "/etc/hosts"]
    for scratch in SCRATCH_FOLDERS:
        options += ["--tmpfs", scratch]
    for link in filter(Path.is_symlink, SYSTEM):
        options += ["--symlink", str(link.readlink()), str(link)]
    for path in view.shown:
        options += ["--ro-bind", str(path), str(path)]
    for folder in view.covered:
        options += ["--tmpfs", str(folder)]
    for path in view.uncovered:
        options += ["--ro-bind", str(path), str(path)]
    for name in ("python", "python3"):
        options += ["--symlink", str(OWN_PYTHON), str(PYTHON_FOLDER / name)]
    options += ["--dir", WORKING_FOLDER]
    for folder in (*view.covered, Path("/proc"), Path("/dev"), Path("/")):
        options += ["--remount-ro", str(folder)]
    return options
