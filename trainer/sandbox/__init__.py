"""Where code that a model wrote runs. No sandbox, no run."""

from collections.abc import Sequence
from pathlib import Path

from trainer.config import SandboxConfig
from trainer.sandbox.bubblewrap import open_bubblewrap
from trainer.sandbox.protocol import CommandResult, Limit, Sandbox

__all__ = ["CommandResult", "Limit", "Sandbox", "open_sandbox"]


def open_sandbox(config: SandboxConfig, private: Sequence[Path] = ()) -> Sandbox:
    """A sandbox that has just run a trial command, or a SandboxError that says how to get one.

    The `private` folders stay out of sight even where they lie among the system's files, as the data folder does.
    """
    return open_bubblewrap(config, private)
