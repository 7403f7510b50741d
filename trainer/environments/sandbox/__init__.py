"""Where code that a model wrote runs. Without a working sandbox, no run starts.

To add a kind, write a class that follows `protocol.Sandbox`, and list it in `KINDS`.
"""

import os
import socket
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import Protocol

from rankwise.errors import SandboxError
from trainer.config import SandboxConfig
from trainer.environments.sandbox import bubblewrap, landlock
from trainer.environments.sandbox.protocol import (
    BRIDGE_ADDRESS,
    Bridge,
    Command,
    CommandResult,
    Limit,
    OpenSandbox,
    Sandbox,
)
from trainer.environments.sandbox.view import View
from trainer.environments.sandbox.watchdog import START_SECONDS
from trainer.files.disk import scratch_folder

__all__ = [
    "KINDS",
    "Bridge",
    "Command",
    "CommandResult",
    "Limit",
    "OpenSandbox",
    "Sandbox",
    "View",
    "check_bridge",
    "open_sandbox",
]

CHOICE_VARIABLE = "RANKWISE_SANDBOX"


class SandboxKind(Protocol):
    """The class of a sandbox."""

    @property
    def advice(self) -> str:
        """What to tell a person on whose machine it does not work."""

    def __call__(self, config: SandboxConfig, view: View) -> Sandbox: ...


# In order of preference. Containers are not among them, since it is a task that asks for one, by naming an image.
KINDS: dict[str, SandboxKind] = {
    "bubblewrap": bubblewrap.Bubblewrap,
    "landlock": landlock.Landlock,
}


def open_sandbox(config: SandboxConfig, private: Sequence[Path] = ()) -> Sandbox:
    """The first kind in which trial commands work, or a SandboxError that says how to get one.

    The `private` folders stay out of sight even where they lie among the system's files, as the data folder does.
    """
    chosen = os.environ.get(CHOICE_VARIABLE, "").lower() or "auto"
    if chosen not in ("auto", *KINDS):
        raise SandboxError(f"{CHOICE_VARIABLE} is {chosen!r}. Set it to auto, {' or '.join(KINDS)}.")
    faults = []
    for kind in KINDS.values() if chosen == "auto" else [KINDS[chosen]]:
        try:
            return _tested(kind, config, View(tuple(private)))
        except SandboxError as error:
            faults.append(f"{error} {kind.advice}")
    raise SandboxError(f"No sandbox: {' '.join(faults)}")


def check_bridge(sandbox: Sandbox) -> None:
    """Raises SandboxError unless a trial command reaches a socket of ours through a bridge."""
    with scratch_folder() as folder, socket.socket(socket.AF_UNIX) as server:
        code = f"import socket; socket.create_connection({BRIDGE_ADDRESS}).send(b'.')"
        try:
            server.bind(str(folder / "trial"))
            server.listen()
            bridge = Bridge(folder / "trial")
            trial = _run_trial(sandbox.with_bridge(bridge), "python", "-c", code)
            if trial.exit_code or not bridge.used.wait(START_SECONDS):
                raise SandboxError(trial.shown)
        except (SandboxError, OSError) as error:
            raise SandboxError(
                f"An outside agent cannot reach the policy from inside {sandbox.name}: {error} "
                f"Use the built-in agent, or bubblewrap. {bubblewrap.Bubblewrap.advice}"
            ) from None


def _tested(kind: SandboxKind, config: SandboxConfig, view: View) -> Sandbox:
    sandbox = kind(config, view)
    if (trial := _run_trial(sandbox, "python", "-c", "import zlib")).exit_code:
        raise SandboxError(
            f"Python does not run inside {sandbox.name} ({trial.output.strip()}). "
            "Use a Python whose libraries lie under its own prefix or under /usr."
        )
    allows_no_process = kind(config.model_copy(update={"max_processes": 0}), view)
    if _run_trial(allows_no_process, "sleep", "5").exit_code == 0:
        raise SandboxError(f"{sandbox.name} does not limit a command's processes. Is /proc hidden from it?")
    return sandbox


def _run_trial(sandbox: Sandbox, *argv: str) -> CommandResult:
    with scratch_folder() as folder, sandbox.open(folder) as opened:
        return opened.run(Command(argv, START_SECONDS, b"", sandbox.config.max_output_bytes, Event()))
