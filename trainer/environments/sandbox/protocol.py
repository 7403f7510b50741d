"""What every kind of sandbox offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from trainer.config import SandboxConfig

Limit = Literal["time", "memory", "processes", "output"]


@dataclass(frozen=True)
class CommandResult:
    output: str  # Standard output and standard error, in the order written.
    exit_code: int  # As a shell gives it: 128 + N after signal N.
    limit: Limit | None = None  # The limit that ended the command.

    @property
    def shown(self) -> str:
        """For a model: what the command printed, and how it ended."""
        ending = f"Stopped at the {self.limit} limit." if self.limit else f"Exit code {self.exit_code}."
        return f"{self.output.rstrip()}\n{ending}".lstrip("\n")


class Sandbox(Protocol):
    @property
    def config(self) -> SandboxConfig: ...

    @property
    def name(self) -> str: ...

    def root_of(self, folder: Path) -> str:
        """The path at which a command sees its folder."""

    def run(
        self, argv: Sequence[str], folder: Path, seconds: float, *, stdin: bytes = b"", output_bytes: int | None = None
    ) -> CommandResult:
        """Run a command in `folder`, the only part of the host that it can change. Blocking and thread-safe.

        No process of the command is left when this returns. In a local sandbox, `stdin` arrives as a writable file.
        `output_bytes` replaces the config's limit.
        """
