"""Runs a task's own Python tests on a clean copy of its files, with pytest or on the quick path."""

import marshal
import os
import posixpath
import re
from importlib.resources import files as package_files
from typing import Any

from rankwise.records import Files
from trainer.environments.task_environment import TaskEnvironment
from trainer.verification.criteria import PassCriteria
from trainer.verification.inside.runner import MAX_PRINTED_BYTES, REPORT
from trainer.verification.plain_tests import compile_plain
from trainer.verification.reports import MAX_REPORT_BYTES, Report, read_junit
from trainer.verification.restoring import restored, with_files, without_paths

_OUTPUT_BYTES = 2**20
_HOOKS = re.compile(r"(^|/)conftest\.py$|\.(dist|egg)-info/")
_SETTINGS = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_PYTEST_OPTIONS = (
    *("--rootdir=.", "--import-mode=importlib", "--tb=short", "--quiet", "-p", "no:cacheprovider"),
    *("-o", "collect_imported_tests=false", "-o", "junit_family=xunit1"),
)
_RUNNER = compile((package_files("trainer.verification.inside") / "runner.py").read_bytes(), "runner.py", "exec")
# The job is wiped once read, since /dev/stdin can be opened again.
_BOOTSTRAP = """
import marshal, os, sys
def main(code, settings, method, tests):
    os.ftruncate(0, 0)
    exec(code, scope := {"__name__": "runner"})
    getattr(scope["Runner"](**settings), method)(tests)
main(*marshal.loads(sys.stdin.buffer.read()))
"""


class UnitTests:
    criteria = PassCriteria(needs_results=True)

    def __init__(self, environment: TaskEnvironment, sources: Files) -> None:
        """`sources` are the task's hidden or visible tests. The visible ones lie beside them in either case."""
        self.sources = sources
        self._environment, self._task = environment, environment.task
        self._solved = environment.solved or environment.task.repository

    def run(self, files: Files, altered: Files, fetch: str = "") -> Report:
        task, sources = self._task, self.sources | altered
        clean = with_files(
            restored(files, task.repository, self._solved, self._is_protected), task.visible_tests | sources
        )
        with self._environment.workspace(without_paths(clean, [REPORT])) as workspace:
            result = workspace.execute(
                ["python", "-P", "-W", "ignore", "-X", "int_max_str_digits=0", "-c", _BOOTSTRAP],
                self._environment.sandbox.config.test_seconds,
                stdin=marshal.dumps((_RUNNER, self._settings(clean), *self._tests(sources, clean))),
                output_bytes=_OUTPUT_BYTES,
            )
            xml = workspace.read_if_there(REPORT, MAX_REPORT_BYTES).replace(f"{workspace.root}/", "")
            return Report(tuple(read_junit(xml)), result, workspace.read_if_there(fetch, MAX_REPORT_BYTES))

    def output(self, files: Files, report: Report, verdict: str) -> str:
        """The start of what the tested code printed, then the verdict. A single module's path is left out of names."""
        if len(modules := list(filter(_is_module, self.sources))) == 1:
            verdict = re.sub(rf"(?m)^{re.escape(modules[0])}::", "", verdict)
        printed = report.command.output if report.results else ""
        if len(printed.encode()) > MAX_PRINTED_BYTES:
            printed = printed.encode()[:MAX_PRINTED_BYTES].decode(errors="ignore") + "..."
        return printed.strip("\n") + f"\n\n{verdict}" if printed.strip() else verdict

    def _is_protected(self, path: str) -> bool:
        """A package's __init__.py is the agent's to write, unless it lies with the tests."""
        if path.endswith("__init__.py"):
            folder = posixpath.dirname(path)
            return path not in self._solved and folder in map(posixpath.dirname, self.sources)
        return path != self._task.target and bool(_HOOKS.search(path))

    def _settings(self, files: Files) -> dict[str, Any]:
        task = self._task
        return {
            "prelude": task.prelude,
            "own_modules": [
                path.partition("/")[0].removesuffix(".py") for path in self._solved if path.endswith(".py")
            ],
            "folders": sorted({posixpath.dirname(path) for path in self.sources if _is_module(path)}),
            "uses_random": any("random" in text for text in (task.prelude, *files.values())),
        }

    def _tests(self, sources: Files, files: Files) -> tuple[str, list[Any]]:
        """The runner's method, and its argument."""
        modules = {path: compile_plain(path, text) for path, text in sources.items() if _is_module(path)}
        settings = next((name for name in _SETTINGS if name in self._task.visible_tests | sources), os.devnull)
        if all(modules.values()) and settings == os.devnull and "conftest.py" not in files:
            return "without_pytest", [(path, *plain) for path, plain in modules.items() if plain]
        return "with_pytest", [*_PYTEST_OPTIONS, "-c", settings, "--confcutdir=.", *(f"./{path}" for path in modules)]


def _is_module(path: str) -> bool:
    return path.endswith(".py") and posixpath.basename(path) not in ("__init__.py", "conftest.py")
