"""Makes an environment find the project in whichever workspace a command runs, and nowhere else."""

import re
import shutil
from importlib.metadata import PathDistribution
from pathlib import Path

from trainer.environments.builds.python.own_wheel import OwnWheel
from trainer.environments.packages.declared import Declarations
from trainer.environments.sandbox.bubblewrap import WORKING_FOLDER

_VENDORED = ("_vendor", "vendor", "_vendored", "vendored", "extern", "externals", "third_party")
_ENTRY_POINT = re.compile(r"([\w.]+) *: *([\w.]+) *(\[.*\])?")
# A sandbox puts the workspace and its src/ on the path. A test's subprocess may start without them.
_FINDER = """import sys

ROOT = next((folder for folder in sys.path if folder + "/src" in sys.path), {fallback!r})
sys.path += [folder for folder in (f"{{ROOT}}/{{root}}".rstrip("/") for root in {roots!r}) if folder not in sys.path]
"""
_CALLS_FUNCTION = "import sys\nfrom {module} import {first}\n\nif __name__ == '__main__':\n    sys.exit({function}())\n"
_RUNS_FILE = """import os, sys
from _workspace import ROOT

with open(path := os.path.join(ROOT, {path!r}), "rb") as file:
    line = file.readline()
program = line[2:].decode().split() if line.startswith(b"#!") and b"python" not in line else [sys.executable]
os.execvp(program[0], [*program, path, *sys.argv[1:]])
"""


def install_editable(own: OwnWheel, declared: Declarations, modules: Path, programs: Path) -> None:
    _remove_copies(own.modules, modules)
    _write(modules / "_workspace.py", _FINDER.format(fallback=WORKING_FOLDER, roots=own.roots))
    _write(modules / "_workspace.pth", "import _workspace\n")
    if not declared.name:
        return
    name, version = (re.sub(r"[^\w.!+]", "_", str(text))[:100] for text in (declared.name, declared.version or "0"))
    (about := modules / f"{name}-{version}.dist-info").mkdir(exist_ok=True)
    plain = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}
    for file, text in (own.metadata or plain).items():
        _write(about / file, text)
    # pytest rewrites the assertions of a plug-in only in the modules that are listed here.
    listed = (path if path.endswith(".py") else f"{path}/__init__.py" for path in sorted(own.modules))
    _write(about / "RECORD", "".join(f"{path},,\n" for path in listed if re.fullmatch(r"[\w./]+", path)))
    scripts = {name: _RUNS_FILE.format(path=path) for name, path in own.scripts.items()} | _console_scripts(about)
    for name, text in scripts.items():
        if re.fullmatch(r"\w[\w.+-]{0,99}", name) and not (programs / name).is_symlink():  # Python itself is a link.
            _write(programs / name, f"#!/usr/bin/env python\n{text}")
            (programs / name).chmod(0o755)


def _console_scripts(about: Path) -> dict[str, str]:
    try:
        entries = [one for one in PathDistribution(about).entry_points if one.group.endswith("_scripts")]
    except (TypeError, ValueError):  # A broken list would stop every program that reads entry points, pytest too.
        (about / "entry_points.txt").unlink()
        return {}
    return {
        entry.name: _CALLS_FUNCTION.format(module=found[1], first=found[2].partition(".")[0], function=found[2])
        for entry in entries
        if (found := _ENTRY_POINT.fullmatch(entry.value))
    }


def _remove_copies(own: frozenset[str], modules: Path) -> None:
    """Another package may hold a release of the project: under the same names, or among what it vendors."""
    vendored = [folder for pattern in ("*/", "*/*/") for name in _VENDORED for folder in modules.glob(pattern + name)]
    for copy in (folder / name for folder in (modules, *vendored) for name in own):
        if copy.is_dir():
            shutil.rmtree(copy)
        elif copy.is_file():
            for file in (copy, *copy.parent.glob(f"__pycache__/{copy.stem}.*")):
                file.unlink()


def _write(file: Path, text: str) -> None:
    """A file that is there already is shared with other environments, so it must not be written through."""
    file.unlink(missing_ok=True)
    file.write_text(text, errors="replace")
