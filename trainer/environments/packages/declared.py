"""What a repository says about its packages, in any of the usual files. None of them is run, setup.py included."""

import ast
import configparser
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from rankwise.records import Files
from trainer.environments.packages.imports import parse
from trainer.environments.packages.names import name_of, normalised
from trainer.files.toml import toml_tables

RUNNING = ""  # The name of the list that the project needs in order to run.
RUNNERS = "dev-runners"  # What tox and nox install for the tests.

_REQUIREMENTS_FILE = re.compile(r"(?:(tests?)/)?(?:([\w-]+)[-_.])?requirements(?:[-_./]([\w-]+))?\.(?:txt|in)")
_TEST_SESSION = re.compile(r"(unit_?|py)?tests?|unit")
_MAIN_FILES = ("", "base", "common", "main", "prod", "production", "runtime")
_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_LOCKED = re.compile(r'^name = "([\w.-]+)"\r?\n(?:[a-z].*\n){0,3}?version = "([\w.!+]+)"', re.MULTILINE)
_PINNED = re.compile(r"^([\w.-]+)(?:\[.*\])?==([\w.!+]+)", re.MULTILINE)
_MALFORMED = (ValueError, TypeError, AttributeError, KeyError, RecursionError, configparser.Error)


@dataclass
class Declarations:
    name: str = ""
    version: str = ""
    python: str = ""  # The versions of Python that it runs on.
    lists: dict[str, list[str]] = field(default_factory=dict)  # By the name of the extra, group or file.

    def add(self, label: str, lines: object) -> None:
        lines = lines.splitlines() if isinstance(lines, str) else lines
        if isinstance(lines, list | tuple):
            self.lists.setdefault(canonicalize_name(label), []).extend(
                re.sub(r"(^|\s)(#|--hash).*", "", line).strip() for line in lines if isinstance(line, str)
            )

    def requirements(self, *labels: str) -> set[str]:
        """Without addresses or options. The project's own name, as in "parser[fast]", stands for those extras."""
        found, seen, waiting = set(), set(labels), list(labels)
        while waiting:
            for line in self.lists.get(waiting.pop(), ()):
                if own := re.match(rf"(?:-e +)?\.\[(.*?)\]|{re.escape(self.name)}\[(.*?)\]", normalised(line) or line):
                    extras = {canonicalize_name(extra.strip()) for extra in (own[1] or own[2] or "").split(",")}
                    waiting += extras - seen
                    seen |= extras
                elif (requirement := normalised(line)) and name_of(requirement) != self.name:
                    found.add(requirement)
        return found


def declarations_of(files: Files) -> Declarations:
    declared = Declarations()
    for read in (_read_setup_py, _read_setup_cfg, _read_pyproject, _read_poetry, _read_tox, _read_nox, _read_pipfile):
        with suppress(*_MALFORMED):  # What a file said before its fault still counts.
            read(files, declared)
    declared.name = canonicalize_name(str(declared.name))
    _read_requirements_files(files, declared)
    return declared


def locked_versions(files: Files) -> dict[str, str]:
    """From the lock files of uv, Poetry, PDM and pip-tools. Where they came from is ignored, and the highest wins."""
    found = [pair for name in _LOCK_FILES for pair in _LOCKED.findall(files.get(name, ""))]
    for path in files:
        if _REQUIREMENTS_FILE.fullmatch(path) and f"{path.removesuffix('.txt')}.in" in files:
            found += _PINNED.findall(files[path])
    versions = []
    for name, version in found:
        with suppress(ValueError):
            versions.append((canonicalize_name(name, validate=True), Version(version)))
    return {name: str(version) for name, version in sorted(versions)}


def _read_pyproject(files: Files, declared: Declarations) -> None:
    settings = toml_tables(files["pyproject.toml"])
    project, groups = settings.get("project", {}), settings.get("dependency-groups", {})
    declared.name, declared.version = project.get("name", declared.name), project.get("version", declared.version)
    declared.python = str(project.get("requires-python", ""))
    declared.add(RUNNING, project.get("dependencies"))
    for label, lines in project.get("optional-dependencies", {}).items():
        declared.add(label, lines)
    for label, lines in groups.items():
        declared.add(label, [line if isinstance(line, str) else f".[{line['include-group']}]" for line in lines])
    tools = settings.get("tool", {})
    declared.add("dev", tools.get("uv", {}).get("dev-dependencies"))
    for label, lines in tools.get("pdm", {}).get("dev-dependencies", {}).items():
        declared.add(label, lines)
    for label, environment in tools.get("hatch", {}).get("envs", {}).items():
        lines = [*environment.get("dependencies", ()), *environment.get("extra-dependencies", ())]
        declared.add("dev" if label == "default" else label, [*lines, _own(environment.get("features", ()))])
    tox = tools.get("tox", {}) | toml_tables(files.get("tox.toml", ""))
    if base := tox.get("env_run_base"):
        _add_tox(files, declared, base.get("deps", ()), [*base.get("extras", ()), *base.get("dependency_groups", ())])
    if "legacy_tox_ini" in tox:
        _read_tox(files | {"tox.ini": tox["legacy_tox_ini"]}, declared)


def _own(labels: Iterable[object]) -> str:
    """The line that stands for these lists of the project's."""
    return f".[{','.join(label for label in labels if isinstance(label, str) and label) or 'test'}]"


def _read_poetry(files: Files, declared: Declarations) -> None:
    poetry = toml_tables(files["pyproject.toml"])["tool"]["poetry"]
    declared.name, declared.version = poetry.get("name", declared.name), poetry.get("version", declared.version)
    tables = [(RUNNING, poetry.get("dependencies", {})), ("dev", poetry.get("dev-dependencies", {}))]
    tables += [(label, group.get("dependencies", {})) for label, group in poetry.get("group", {}).items()]
    for label, table in tables:
        declared.add(label, [_from_poetry(name, wanted) for name, wanted in table.items() if name != "python"])


def _from_poetry(name: str, wanted: Any) -> str:
    if isinstance(wanted, list):  # One entry for each version of Python.
        return name
    details = wanted if isinstance(wanted, dict) else {"version": wanted}
    if details.get("optional") or "version" not in details:
        return ""
    versions = details["version"].strip()
    if loose := re.fullmatch(r"([~^]) *(\d+(?:\.\d+)*)", versions):
        parts = loose[2].split(".")
        fixed = 1 if loose[1] == "^" and parts[0] != "0" else 2
        versions = f">={loose[2]},=={'.'.join(parts[:fixed])}.*"
    elif versions[:1].isdigit():
        versions = f"=={versions}"
    name += f"[{','.join(details.get('extras', ()))}]"
    marker = f"; {details['markers']}" if "markers" in details else ""
    return (name + versions if normalised(name + versions) else name) + marker


def _read_setup_cfg(files: Files, declared: Declarations) -> None:
    settings = _ini(files["setup.cfg"])
    declared.name = settings.get("metadata", "name", fallback=declared.name)
    declared.version = settings.get("metadata", "version", fallback=declared.version)
    declared.add(RUNNING, settings.get("options", "install_requires", fallback=""))
    declared.add("test", settings.get("options", "tests_require", fallback=""))
    for label, lines in settings["options.extras_require"].items():
        declared.add(label, lines)


def _read_tox(files: Files, declared: Declarations) -> None:
    base = _ini(files["tox.ini"])["testenv"]
    labels = re.split(r"[\n,]", f"{base.get('extras', '')},{base.get('dependency_groups', '')}")
    _add_tox(files, declared, base.get("deps", "").splitlines(), labels)


def _add_tox(files: Files, declared: Declarations, deps: Iterable[object], labels: Iterable[object]) -> None:
    """A line with a condition, as in "django42: Django~=4.2", is no requirement, and so counts for nothing."""
    text = "\n".join(line for line in deps if isinstance(line, str))
    text = re.sub(r"\{tox_?(inidir|root)\}/", "", text)
    declared.add("dev", list(_lines(files | {"tox.ini": text}, "tox.ini", set())))
    declared.add(RUNNERS, text)
    declared.add("test", [_own(labels)])


def _read_nox(files: Files, declared: Declarations) -> None:
    """What the sessions that run pytest install, where it is written out."""
    for session in ast.walk(parse(files["noxfile.py"]) or ast.Pass()):
        if isinstance(session, ast.FunctionDef) and _TEST_SESSION.fullmatch(session.name):
            for call in ast.walk(session):
                if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(".install"):
                    words = [word.value for word in call.args if isinstance(word, ast.Constant)]
                    declared.add(RUNNERS, [word for word in words if isinstance(word, str) and "/" not in word])
                    declared.add("test", [word for word in words if str(word).startswith(".[")])


def _read_pipfile(files: Files, declared: Declarations) -> None:
    tables = toml_tables(files["Pipfile"])
    for label, table in (("dev" if declared.name else RUNNING, "packages"), ("dev", "dev-packages")):
        declared.add(label, [_from_poetry(name, wanted) for name, wanted in tables.get(table, {}).items()])


def _ini(text: str) -> configparser.ConfigParser:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read_string(text)
    return settings


def _read_setup_py(files: Files, declared: Declarations) -> None:
    """Only the arguments that are written out, in the call or in a variable."""
    nodes = list(ast.walk(parse(files["setup.py"]) or ast.Pass()))
    variables = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}

    def value(node: ast.expr | None) -> object:
        node = variables.get(node.id) if isinstance(node, ast.Name) else node
        if isinstance(node, ast.Dict):
            return {str(value(key)): value(entry) for key, entry in zip(node.keys, node.values, strict=True)}
        if isinstance(node, ast.List | ast.Tuple):
            return [value(entry) for entry in node.elts]
        return node.value if isinstance(node, ast.Constant) else None

    for call in nodes:
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("setup"):
            given: dict[str | None, Any] = {keyword.arg: value(keyword.value) for keyword in call.keywords}
            declared.name, declared.version = given.get("name") or "", given.get("version") or ""
            declared.add(RUNNING, given.get("install_requires"))
            declared.add("test", given.get("tests_require"))
            for label, lines in (given.get("extras_require") or {}).items():
                declared.add(label, lines)


def _read_requirements_files(files: Files, declared: Declarations) -> None:
    """Beside a list in the project's metadata, requirements.txt is somebody's set-up for development."""
    main = "dev" if declared.lists.get(RUNNING) else RUNNING
    for path in sorted(files):
        found = _REQUIREMENTS_FILE.fullmatch(path)
        if found and not (path.endswith(".txt") and f"{path.removesuffix('.txt')}.in" in files):  # Made from that one.
            label = found[1] or found[2] or found[3] or ""
            declared.add(main if label in _MAIN_FILES else label, list(_lines(files, path, set())))


def _lines(files: Files, path: str, seen: set[str]) -> Iterator[str]:
    seen.add(path)
    for line in files.get(path, "").replace("\\\n", " ").splitlines():
        if not (included := re.match(r"\s*(?:-r|--requirement)[ =]*(\S+)", line)):
            yield line
        elif (other := posixpath.normpath(posixpath.join(posixpath.dirname(path), included[1]))) not in seen:
            yield from _lines(files, other, seen)
