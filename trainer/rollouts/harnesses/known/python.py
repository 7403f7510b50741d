"""An agent's Python packages, in an environment of their own.

The agent is started by its full path and its environment is never activated, so its commands get the task's Python.
"""

import shlex
from collections.abc import Collection
from functools import partial
from pathlib import Path

from rankwise.errors import NotRunnableError
from trainer.environments.packages.building import (
    choose_versions,
    digest,
    install,
    kept_folder,
    new_installer,
    packages_folder,
)
from trainer.environments.packages.wheels import UnsatisfiableError
from trainer.files.disk import data_folder
from trainer.rollouts.harnesses.protocol import AgentProgram

_LAYOUT = 1  # Raise it when the folders' contents change, so that old ones are left alone.
_PYTHONS = ("python", "python3")
# The repository is on PYTHONPATH. Without these, a file in it could replace one of the agent's modules.
_IGNORE_VARIABLES, _IGNORE_WORKING_FOLDER = "-EsBu", "-P"
_SCRIPT_START = b"#!/usr/bin/env python\n"
_APPEND_TO_PATH = ("sh", "-c", 'PATH="$PATH:$0"; exec "$@"')


def command_with(command: tuple[str, ...], packages: Collection[str]) -> AgentProgram:
    if not packages:
        return AgentProgram(command, {})
    environment = environment_of(packages)
    (program, *arguments), launchers = command, environment / "launchers"
    if program in _PYTHONS:
        is_file = bool(arguments) and not arguments[0].startswith("-")  # Which may import the files beside it.
        start = [str(environment / "bin" / program), _IGNORE_VARIABLES, *([] if is_file else [_IGNORE_WORKING_FOLDER])]
    else:
        start = [str(launchers / program) if "/" not in program and (launchers / program).is_file() else program]
    return AgentProgram((*_APPEND_TO_PATH, str(launchers), *start, *arguments), {}, (environment,))


def environment_of(packages: Collection[str], without: Collection[str] = ()) -> Path:
    """Its folder `launchers` starts each of the packages' programs. Dependencies in `without` are left out."""
    folder = packages_folder(data_folder()) / "agents" / digest(_LAYOUT, sorted(packages), sorted(without))
    return kept_folder(folder, partial(_fill, packages, set(without), folder))


def _fill(packages: Collection[str], without: set[str], final: Path, draft: Path) -> None:
    installer = new_installer()
    try:
        install(choose_versions(packages, without, installer), installer, draft)
    except UnsatisfiableError as error:
        raise NotRunnableError(
            f'{error.reason} List the right names and versions in its "packages". Each needs a wheel for this Python.'
        ) from None
    (draft / "launchers").mkdir()
    for program in (draft / "bin").iterdir():
        if program.is_file() and not program.is_symlink():
            with program.open("rb") as file:
                is_script = file.read(len(_SCRIPT_START)) == _SCRIPT_START
            python = [str(final / "bin" / "python"), _IGNORE_VARIABLES, _IGNORE_WORKING_FOLDER] if is_script else []
            launcher = draft / "launchers" / program.name
            launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*python, str(final / "bin" / program.name)])} "$@"\n')
            launcher.chmod(0o755)
