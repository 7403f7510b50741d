"""Runs a task's Python tests inside the sandbox, and leaves a JUnit report. Its own output is what the tests printed.

It defends nothing: the control run does that. Start-up is most of a plain run's cost, so it imports little.
"""

import builtins
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

REPORT = ".report.xml"
MAX_PRINTED_BYTES = 400
MAX_VALUE_CHARS = 80
_RECURSION_LIMIT, _STACK_BYTES = 200_000, 2**27
_INTERRUPTED, _NO_TESTS = 2, 5  # pytest's exit codes.
_ESCAPES = {**dict.fromkeys([*range(32), 0xFFFE, 0xFFFF], " "), 34: "&quot;", 38: "&amp;", 60: "&lt;", 62: "&gt;"}


class TruncatedOutput(io.RawIOBase):
    """Passes on the start of what the tested code prints, and drops the rest."""

    name = "<stdout>"
    room = MAX_PRINTED_BYTES + 1

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: "Any") -> int:
        if self.room:
            self.room -= os.write(1, data[: self.room])
        return len(data)


class Runner:
    def __init__(self, prelude: str, own_modules: "list[str]", folders: "list[str]", uses_random: bool) -> None:
        """`folders` hold the tests, and `own_modules` are the task's, which may be named like standard ones."""
        self._root, self._pid = os.getcwd(), os.getpid()  # noqa: PTH109  pathlib is slow to import.
        self._prelude, self._own_modules, self._uses_random = prelude, own_modules, uses_random
        self._path = [os.path.normpath(f"{self._root}/{folder}") for folder in (*folders, ".", "src")]
        self._was_interrupted = False
        self._printed = io.TextIOWrapper(TruncatedOutput(), "utf-8", "replace", write_through=True)

    def with_pytest(self, arguments: "list[str]") -> None:
        import pytest

        sys.path += self._path  # Last for now, so that conftest.py finds the task's modules and pytest its own.
        sys.stdout = sys.stderr = terminal = io.StringIO()
        status = pytest.main([*arguments, f"--junitxml={self._root}/{REPORT}"], plugins=[self])
        if status > _INTERRUPTED:  # pytest itself found fault.
            os.write(1, terminal.getvalue().encode(errors="replace"))
        self._exit(_INTERRUPTED if self._was_interrupted else status)

    def without_pytest(self, modules: "list[tuple[str, CodeType, list[str]]]") -> None:
        """The quick path, for modules whose tests are functions without arguments. It ends as pytest would."""
        sys.stdout = sys.stderr = self._printed
        self.pytest_collection()
        failures: dict[str, str] = {}
        tests: dict[str, Callable[[], object]] = {}
        for path, code, names in modules:
            module = sys.modules[path[:-3]] = type(sys)(path[:-3])
            scope = vars(module)
            scope |= {"__file__": f"{self._root}/{path}", "@show": show, "@explain": explain}
            if failure := self._failure_of(exec, code, scope):
                failures[path] = failure
            else:
                tests |= {f"{path}::{name}": scope[name] for name in names}
        failures = failures or {name: self._failure_of(test) for name, test in tests.items()}
        cases = (
            f'<testcase name="{name.translate(_ESCAPES)}">'
            + (f'<failure message="{failure.translate(_ESCAPES)}"/>' if failure else "")
            + "</testcase>"
            for name, failure in failures.items()
        )
        report = os.open(f"{self._root}/{REPORT}", os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(report, f"<testsuite>{''.join(cases)}</testsuite>".encode(errors="replace"))
        self._exit(any(failures.values()) if failures else _NO_TESTS)

    def pytest_collection(self) -> None:
        if self._prelude:
            self._apply_prelude()
        if self._uses_random:
            __import__("random").seed(0)
        sys.path[:0] = self._path
        for name in self._own_modules:
            sys.modules.pop(name, None)

    def pytest_collectreport(self, report: "Any") -> None:
        self._exit_if_forked()
        self._printed.write(report.capstdout + report.capstderr)

    def pytest_runtest_logreport(self, report: "Any") -> None:
        if report.when == "teardown":  # It holds what was printed in every phase.
            self.pytest_collectreport(report)

    def pytest_keyboard_interrupt(self) -> None:
        """Also for `pytest.exit`, which may name any status."""
        self._was_interrupted = True

    def pytest_pyfunc_call(self, pyfuncitem: "Any") -> None:
        """A coroutine runs without a plug-in."""
        if __import__("inspect").iscoroutinefunction(test := pyfuncitem.obj):
            pyfuncitem.obj = lambda **fixtures: __import__("asyncio").run(test(**fixtures))

    def _apply_prelude(self) -> None:
        """A prelude comes from an online judge, where solutions need not import its names and may recurse deeply."""
        import resource

        scope: dict[str, Any] = {"__name__": "prelude"}
        exec(self._prelude, scope)
        for name, value in scope.items():
            if not name.startswith("_"):
                vars(builtins).setdefault(name, value)
        _, most = resource.getrlimit(resource.RLIMIT_STACK)
        resource.setrlimit(resource.RLIMIT_STACK, (_STACK_BYTES if most < 0 else min(most, _STACK_BYTES), most))
        sys.setrecursionlimit(_RECURSION_LIMIT)

    def _failure_of(self, action: "Callable[..., object]", *arguments: object) -> str:
        try:
            action(*arguments)
        except BaseException as error:  # SystemExit too: leaving is not passing.
            return self._described(error)
        finally:
            self._exit_if_forked()
        return ""

    def _described(self, error: BaseException) -> str:
        message, place = str(error), None
        trace = error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_filename.startswith(self._root):
                place = trace.tb_frame.f_code.co_filename, trace.tb_lineno
            trace = trace.tb_next
        if isinstance(error, SyntaxError) and error.filename:
            message, place = error.msg, (error.filename, error.lineno or 1)
        if isinstance(error, ImportError):
            message = message.removesuffix(f" ({error.path})")
        message = message.strip().partition("\n")[0][:300]
        if place or not message or not isinstance(error, AssertionError):
            message = f"{type(error).__name__}: {message}".removesuffix(": ")
        return (f"{message} ({place[0]}, line {place[1]})" if place else message).replace(f"{self._root}/", "")

    def _exit_if_forked(self) -> None:
        if os.getpid() != self._pid:  # The tested code forked, and this is its child.
            self._exit(0)

    def _exit(self, status: int) -> None:
        os._exit(status)  # Waits for no thread, and runs no exit handler.


def show(value: object) -> str:
    try:
        text = repr(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= MAX_VALUE_CHARS else f"{text[: MAX_VALUE_CHARS - 3]}..."


def explain(finding: str, note: object) -> str:
    return f"{finding} ({note})" if note else finding
