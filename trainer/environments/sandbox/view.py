"""What a sandbox on the host shows of its machine: the system, one Python, perhaps Node, and a few variables."""

import re
import site
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trainer.environments.sandbox.protocol import NodeEnvironment
from trainer.files.disk import data_folder

# These libraries and tools start a thread or a process for every core. On a large machine that exceeds the limits.
_FEW_CORES = {
    **{f"{pool}_NUM_THREADS": "1" for pool in ("OPENBLAS", "OMP", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON")},
    **dict.fromkeys(("CARGO_BUILD_JOBS", "GOMAXPROCS", "PYTEST_XDIST_AUTO_NUM_WORKERS"), "2"),
}
VARIABLES = {
    "GIT_CONFIG_NOSYSTEM": "1",  # Under Landlock, git can see /etc/gitconfig but not read it, and gives up.
    "LANG": "C.UTF-8",
    "MPLBACKEND": "Agg",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    **_FEW_CORES,
}
# Without a network, npm would otherwise try again for minutes.
_NODE_VARIABLES = {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
# What programs under /usr read as they start. Nothing that may hold a password, as Maven's settings.xml does.
_SETTINGS = (
    *("alternatives", "fonts", "ld.so.cache", "mime.types", "ssl/certs/ca-certificates.crt", "ssl/openssl.cnf"),
    *("java-*/*.cfg", "java-*/*.properties", "java-*/security", "maven/m2.conf", "maven/logging"),
)
SYSTEM = (
    *map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64")),
    *(path for pattern in _SETTINGS for path in Path("/etc").glob(pattern)),
)
PROGRAMS = "/usr/local/bin:/usr/bin:/bin:/usr/local/go/bin"
OWN_PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@dataclass(frozen=True)
class View:
    private: tuple[Path, ...] = ()
    environment: Path | None = None  # A virtual or conda environment, in place of the bare trainer's Python.
    imports_repository: bool = False
    node: NodeEnvironment | None = None
    shown: tuple[Path, ...] = ()  # An outside agent's files.

    @cached_property
    def visible(self) -> list[Path]:
        return _outermost({*(path for path in SYSTEM if not path.is_symlink()), *self._own_files})

    @cached_property
    def hidden(self) -> list[Path]:
        """Private folders that lie inside the visible ones."""
        own = (data_folder(), Path("~").expanduser(), Path(__file__).parents[3])
        packages = (*map(Path, site.getsitepackages([sys.prefix, sys.base_prefix])), *self._system_packages)
        folders = {
            folder.resolve() for folder in (*self.private, *own, *packages, *(self.node.hidden if self.node else ()))
        }
        return _outermost(folder for folder in folders if any(path in folder.parents for path in self.visible))

    @cached_property
    def visible_in_hidden(self) -> list[Path]:
        """Python's, Node's and an agent's files inside the hidden folders."""
        return _outermost(path for path in self._own_files if not set(self.hidden).isdisjoint(path.parents))

    def variables(self, python_folder: Path, root: str, scratch: str) -> dict[str, str]:
        programs = self.environment / "bin" if self.environment else python_folder
        imports = {"PYTHONPATH": f"{root}:{root}/src"} if self.imports_repository else {}
        user = {"HOME": scratch, "TMPDIR": scratch, "USER": "sandbox"}
        if self.node:
            path = f"{root}/node_modules/.bin:{self.node.programs}:{programs}:{PROGRAMS}"
            return VARIABLES | _NODE_VARIABLES | {"PATH": path} | user
        return VARIABLES | imports | {"PATH": f"{programs}:{PROGRAMS}"} | user

    @property
    def _system_packages(self) -> list[Path]:
        """They may hold a release of the very repository that a task is about. Its own environment needs none."""
        settings = self.environment / "pyvenv.cfg" if self.environment and self.imports_repository else None
        if not (settings and settings.exists() and "include-system-site-packages = false" in settings.read_text()):
            return []
        return [folder for prefix in ("/usr", "/usr/local") for folder in Path(prefix).glob("lib*/python3*/*-packages")]

    @property
    def _own_files(self) -> set[Path]:
        return {*self._python_files, *self.shown, *((self.node.programs, *self.node.visible) if self.node else ())}

    @cached_property
    def _python_files(self) -> set[Path]:
        """Not the whole prefix, which may be ~/.local or the home folder itself."""
        prefixes, files = {Path(sys.base_prefix).resolve(), Path(sys.base_prefix)}, {OWN_PYTHON}
        if self.environment:
            settings, python = self.environment / "pyvenv.cfg", (self.environment / "bin" / "python").resolve()
            homes = re.findall(r"^home *= *(.+)$", settings.read_text() if settings.exists() else "", re.MULTILINE)
            files |= {self.environment, python, *map(Path, homes)}
            prefixes |= {python.parents[1], *(Path(home).parent for home in homes)}
        return files | {prefix / name for prefix in prefixes for name in ("lib", "include", sys.platlibdir)}


def make_bare_environment(folder: Path) -> None:
    """Makes a virtual environment of the trainer's Python. It holds no package, and no path of its own."""
    (folder / "bin").mkdir()
    for name in ("python", "python3"):
        (folder / "bin" / name).symlink_to(OWN_PYTHON)
    (folder / "pyvenv.cfg").write_text(f"home = {OWN_PYTHON.parent}\ninclude-system-site-packages = false\n")


def _outermost(paths: Iterable[Path]) -> list[Path]:
    existing = {path for path in paths if path.exists()}
    return sorted(path for path in existing if existing.isdisjoint(path.parents))
