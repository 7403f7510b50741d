"""Records the lines that run, with the test file that is running. It is also a plug-in of pytest's.

Python loads it from a folder at the repository's root. As it ends, each process adds a line of JSON to a file there.
PYTEST_DONT_REWRITE
"""

import atexit
import json
import os
import sys
import unittest
from pathlib import Path
from typing import Any

_HERE = Path(__file__).resolve().parent
_ROOT = f"{_HERE.parent}/"
_RUNNING = "RANKWISE_TEST_FILE"  # Tells a subprocess which test file started it.


class Tracer:
    def __init__(self) -> None:
        os.environ["COVERAGE_CORE"] = "ctrace"  # The newer one sees each line only once.
        from coverage import Coverage  # type: ignore[import-not-found,unused-ignore]

        self._coverage = Coverage(data_file=None, config_file=False, include=[f"{_ROOT}*"], omit=[f"{_HERE}/*"])
        self._coverage.set_option("run:disable_warnings", ["no-data-collected", "no-ctracer", "trace-changed"])
        self._coverage.start()
        self._file = os.environ.get(_RUNNING, "")
        self._is_part_of_a_test = bool(self._file)
        self._coverage.switch_context(self._file)

    def enter(self, file: str) -> None:
        """Until the next file begins, so that what a module or a class tears down counts for it."""
        if file.startswith(_ROOT) and not self._is_part_of_a_test and (file := file.removeprefix(_ROOT)) != self._file:
            self._file = os.environ[_RUNNING] = file
            self._coverage.switch_context(file)

    def save(self) -> None:
        self._coverage.stop()
        data = self._coverage.get_data()
        lines = {path.removeprefix(_ROOT): data.contexts_by_lineno(path) for path in data.measured_files()}
        with (_HERE / "lines.jsonl").open("ab", buffering=0) as file:
            file.write(json.dumps(lines).encode() + b"\n")


def pytest_configure() -> None:
    """A run that a test starts is part of that test, and may not find this module."""
    os.environ["PYTEST_PLUGINS"] = os.environ.get("PYTEST_PLUGINS", "").replace(__name__, "")
    if not os.environ["PYTEST_PLUGINS"]:
        del os.environ["PYTEST_PLUGINS"]


def pytest_runtest_protocol(item: Any) -> None:
    _tracer.enter(str(item.fspath))


def _run_case(case: unittest.TestCase, *arguments: Any, **keywords: Any) -> Any:
    if "PYTEST_CURRENT_TEST" not in os.environ:
        _tracer.enter(getattr(sys.modules.get(type(case).__module__), "__file__", None) or "")
    return _plain_run_case(case, *arguments, **keywords)


if __name__ == "rankwise_tracer":
    _tracer, _plain_run_case = Tracer(), unittest.TestCase.run
    unittest.TestCase.run = _run_case  # type: ignore[assignment,method-assign]
    atexit.register(_tracer.save)
