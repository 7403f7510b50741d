"""Environments that are built from a project's own files. Each tool has a module with a function `build`.

Packages are downloaded with no code run. Whatever must then be built is built in a sandbox, without a network.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from rankwise.records import BuildTool
from trainer.environments.sandbox import Sandbox

_MODULES: dict[BuildTool, str] = {"uv": "python", "npm": "node"}


@dataclass(frozen=True)
class Source:
    """All that decides a build."""

    clone: Path
    commit: str  # Its full hash.
    packages: tuple[str, ...] = ()  # The task's, which replace those of the same name that the project asks for.


@dataclass(frozen=True)
class Built:
    sandbox: Sandbox  # Its commands find the project's packages and programs.
    # What the build adds to the repository: it lies in every workspace and is no part of a patch. Its path stands
    # for its contents, and it holds only folders, regular files and links.
    generated: Path | None = None
    pins: tuple[str, ...] = ()  # As a task's `packages`, they give the same versions on another machine.
    remarks: tuple[str, ...] = ()  # Where it had to depart from what the project asks for.


def build(tool: BuildTool, source: Source, sandbox: Sandbox) -> Built:
    """Raises NotRunnableError. The first call may take minutes, and a later one takes milliseconds."""
    built: Built = import_module(f"{__name__}.{_MODULES[tool]}").build(source, sandbox)
    return built
