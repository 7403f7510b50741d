"""The files that a sandboxed command sees: the system's programs, Python's standard library, and its own folder."""

import site
import sys
from collections.abc import Iterable
from pathlib import Path

from trainer.home import data_folder

WORKING_FOLDER = "/repo"
PYTHON_FOLDER = "/python"
SCRATCH_FOLDERS = ("/tmp", "/dev/shm")  # Held in memory, and counted as such.

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")


def mount_options(private: Iterable[Path]) -> list[str]:
    """bwrap's options for everything but the working folder."""
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    links = [path for path in map(Path, _SYSTEM) if path.is_symlink()]
    shown = _outermost({*map(Path, _SYSTEM), *_python_files(python)} - set(links))
    covered = _outermost(
        folder for folder in _private_folders(private) if any(path in folder.parents for path in shown)
    )

    options = ["--proc", "/proc", "--dev", "/dev"]
    for scratch in SCRATCH_FOLDERS:
        options += ["--tmpfs", scratch]
    for link in links:
        options += ["--symlink", str(link.readlink()), str(link)]
    for path in shown:
        options += ["--ro-bind", str(path), str(path)]
    for folder in covered:
        options += ["--tmpfs", str(folder)]
        for path in _outermost(path for path in _python_files(python) if folder in path.parents):
            options += ["--ro-bind", str(path), str(path)]
    for name in ("python", "python3"):
        options += ["--symlink", str(python), f"{PYTHON_FOLDER}/{name}"]
    options += ["--dir", WORKING_FOLDER]
    for folder in (*covered, Path("/proc"), Path("/dev"), Path("/")):
        options += ["--remount-ro", str(folder)]
    return options


def _python_files(python: Path) -> set[Path]:
    """Not the whole prefix, which may be ~/.local or the home folder itself."""
    prefixes = {Path(sys.base_prefix).resolve(), Path(sys.base_prefix)}
    return {python, *(prefix / name for prefix in prefixes for name in ("lib", sys.platlibdir))}


def _private_folders(named: Iterable[Path]) -> set[Path]:
    folders = {
        *named,
        data_folder(),
        Path("~").expanduser(),
        Path(__file__).parents[2],
        *map(Path, site.getsitepackages([sys.prefix, sys.base_prefix])),
    }
    return {folder.resolve() for folder in folders}


def _outermost(paths: Iterable[Path]) -> list[Path]:
    existing = {path for path in paths if path.exists()}
    return sorted(path for path in existing if existing.isdisjoint(path.parents))
