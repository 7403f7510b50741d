"""A sandbox made of Linux namespaces, through bubblewrap. It shares the host's kernel and filters no system calls."""

import json
import os
import shutil
import signal
import socket
import tempfile
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from rankwise.errors import SandboxError
from trainer.config import SandboxConfig
from trainer.environments.sandbox.forwarder import forwarding_from, listener_command
from trainer.environments.sandbox.protocol import Bridge, Command, CommandResult, Limit, NodeEnvironment, OpenSandbox
from trainer.environments.sandbox.view import OWN_PYTHON, SYSTEM, View
from trainer.environments.sandbox.watchdog import AGENT_NICENESS, exceeded_limit, shell_with_limits, started, watch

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

    def __init__(self, config: SandboxConfig, view: View, bridge: Bridge | None = None) -> None:
        if not (program := shutil.which("bwrap")):
            raise SandboxError("bwrap is not on PATH. Install the bubblewrap package, or let `rankwise up` install it.")
        self.config, self._view, self._bridge = config, view, bridge
        self._options = [program, *_ISOLATION, "--new-session", *_mounts(view)]

    def open(self, folder: Path) -> AbstractContextManager[OpenSandbox]:
        """New namespaces take only milliseconds, so each command gets its own."""
        return nullcontext(OpenSandbox(WORKING_FOLDER, partial(self._run, folder)))

    def with_python(self, environment: Path | None, imports_repository: bool) -> "Bubblewrap":
        return Bubblewrap(
            self.config, replace(self._view, environment=environment, imports_repository=imports_repository)
        )

    def with_node(self, node: NodeEnvironment) -> "Bubblewrap":
        return Bubblewrap(self.config, replace(self._view, node=node))

    def with_bridge(self, bridge: Bridge) -> "Bubblewrap":
        return Bubblewrap(bridge.widened(self.config), replace(self._view, shown=bridge.folders), bridge)

    def _run(self, folder: Path, command: Command) -> CommandResult:
        """The shell is process 1, so the kernel ends every other process before bwrap returns."""
        variables = self._view.variables(PYTHON_FOLDER, WORKING_FOLDER, SCRATCH_FOLDERS[0])
        bwrap = [*self._options, "--bind", str(folder), WORKING_FOLDER, "--chdir", WORKING_FOLDER]
        with tempfile.TemporaryFile() as info, ExitStack() as stack:
            bwrap, descriptors = [*bwrap, "--info-fd", str(info.fileno())], [info.fileno()]
            if self._bridge:
                ours, theirs = map(stack.enter_context, socket.socketpair())
                bwrap += [*AGENT_NICENESS, *listener_command(theirs.fileno())]
                descriptors.append(theirs.fileno())
            argv = [*bwrap, *shell_with_limits(self.config), *command.argv]
            with started(self.name, argv, command.stdin, variables, descriptors) as process:
                if self._bridge:
                    stack.enter_context(forwarding_from(ours, self._bridge))
                first_pid = json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"]
                return watch(process, command, partial(self._exceeded_limit, first_pid), partial(_kill, first_pid))

    def _exceeded_limit(self, first_pid: int) -> Limit | None:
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
    for path in view.visible:
        options += ["--ro-bind", str(path), str(path)]
    for folder in view.hidden:
        options += ["--tmpfs", str(folder)]
    for path in view.visible_in_hidden:
        options += ["--ro-bind", str(path), str(path)]
    for name in ("python", "python3"):
        options += ["--symlink", str(OWN_PYTHON), str(PYTHON_FOLDER / name)]
    options += ["--dir", WORKING_FOLDER]
    for folder in (*view.hidden, Path("/proc"), Path("/dev"), Path("/")):
        options += ["--remount-ro", str(folder)]
    return options
