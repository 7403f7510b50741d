"""Where code that a model wrote runs. No sandbox, no run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from rankwise.errors import SandboxError
from trainer.config import SandboxConfig
from trainer.environments.sandbox.bubblewrap import Bubblewrap
from trainer.environments.sandbox.landlock import Landlock
from trainer.environments.sandbox.protocol import CommandResult, Limit, Sandbox
from trainer.environments.sandbox.view import View
from trainer.environments.sandbox.watchdog import START_SECONDS
from trainer.files.disk import scratch_folder

__all__ = ["CommandResult", "Limit", "LocalSandbox", "Sandbox", "open_sandbox", "showing"]

CHOICE_VARIABLE = "RANKWISE_SANDBOX"

LocalSandbox = Bubblewrap | Landlock
_KINDS: dict[str, type[LocalSandbox]] = {"bubblewrap": Bubblewrap, "landlock": Landlock}


def open_sandbox(config: SandboxConfig, private: Sequence[Path] = ()) -> LocalSandbox:
    """The first kind that has just run a trial command, or a SandboxError that says how to get one.

    The `private` folders stay out of sight even where they lie among the system's files, as the data folder does.
    """
    if (chosen := os.environ.get(CHOICE_VARIABLE, "").lower() or "auto") not in ("auto", *_KINDS):
        raise SandboxError(f"{CHOICE_VARIABLE} is {chosen!r}. Set it to auto, {' or '.join(_KINDS)}.")
    faults = []
    for kind in _KINDS.values() if chosen == "auto" else [_KINDS[chosen]]:
        try:
            return _proven(kind, config, View(tuple(private)))
        except SandboxError as error:
            faults.append(f"{error} {kind.advice}")
    raise SandboxError(f"No sandbox: {' '.join(faults)}")


@lru_cache(maxsize=256)
def showing(sandbox: LocalSandbox, environment: Path | None, imports_repository: bool = False) -> LocalSandbox:
    """One like it, with this environment as its Python."""
    view = replace(sandbox.view, environment=environment, imports_repository=imports_repository)
    return type(sandbox)(sandbox.config, view)


def _proven(kind: type[LocalSandbox], config: SandboxConfig, view: View) -> LocalSandbox:
    sandbox, crowded = kind(config, view), kind(config.model_copy(update={"max_processes": 0}), view)
    with scratch_folder() as folder:
        if (trial := sandbox.run(["python", "-c", "import zlib"], folder, START_SECONDS)).exit_code:
            raise SandboxError(
                f"Python does not run inside {kind.name} ({trial.output.strip()}). "
                "Use a Python whose libraries lie under its own prefix or under /usr."
            )
        if crowded.run(["sleep", "5"], folder, START_SECONDS).limit != "processes":
            raise SandboxError(f"The processes in {kind.name} cannot be seen through /proc, so they cannot be limited.")
    return sandbox
