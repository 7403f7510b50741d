"""Evaluates probes against the repository that it is started in, and writes each outcome on a line of JSON.

It never learns the right results, so the code that it runs cannot forge an agreement.
"""

import builtins
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .source import NoSourceError, SourceWriter

_PROBE_SECONDS, _MAX_TIMEOUTS, _MAX_ITEMS = 0.25, 4, 201
_CHANCE_MODULES = {"time", "_random", "_uuid"}
_CHANCE_FUNCTIONS = {"now", "utcnow", "today", "urandom", "getrandom", "getpid", "random", "getrandbits"}


class OutOfTimeError(BaseException):
    """Not an Exception, which the probed code might catch."""


class ChanceDetector:
    """A profiler that notices a look at the clock or a random draw, other than by a log or an event loop."""

    noticed = False

    def __call__(self, frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call" and (called.__name__ in _CHANCE_FUNCTIONS or called.__module__ in _CHANCE_MODULES):
            self.noticed |= not frame.f_globals.get("__name__", "").startswith(("logging", "asyncio"))


def evaluate(imports: "list[str]", steps: "list[str]", expression: str, recheck: bool) -> "dict[str, Any]":
    scope: dict[str, Any] = {}
    detector, writer = ChanceDetector(), SourceWriter({}, is_result=True)
    try:
        exec("\n".join(imports), scope)
        signal.setitimer(signal.ITIMER_REAL, _PROBE_SECONDS * (8 if recheck else 1), _PROBE_SECONDS)
        try:
            sys.setprofile(detector if recheck else None)
            exec("\n".join(steps), scope)
            value = eval(expression, scope)
            if is_lazy := isinstance(value, Iterator):
                value = list(itertools.islice(value, _MAX_ITEMS))
        finally:
            sys.setprofile(None)
            signal.setitimer(signal.ITIMER_REAL, 0)
        source = writer.write(value)
    except OutOfTimeError:
        return {"ending": "slow"}
    except NoSourceError:
        return {"ending": "opaque", "source": f"a value of type {type(value).__name__}"}
    except (RecursionError, MemoryError):
        return {"ending": "unknown"}
    except BaseException as error:
        return {"ending": "raised", "source": f"{type(error).__name__}: {error}"[:200].rstrip(": ")}
    ending = "nondeterministic" if detector.noticed else "returned"
    return {"ending": ending, "source": source, "imports": sorted(writer.imports), "is_lazy": is_lazy}


def main(output: str, prelude: str, folders: "list[str]", probes: "list[Any]", seconds: float, recheck: bool) -> None:
    def interrupt(*_: object) -> None:
        raise OutOfTimeError

    deadline, timeouts = time.monotonic() + seconds, 0
    signal.signal(signal.SIGALRM, interrupt)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    names: dict[str, Any] = {"__name__": "prelude"}
    exec(prelude, names)
    for name in names.keys() - vars(builtins).keys():
        setattr(builtins, name, names[name])
    sys.path[:0] = map(os.path.abspath, folders)
    with open(output, "w", buffering=1) as file:  # noqa: PTH123
        for imports, steps, expression in probes:
            if time.monotonic() > deadline or timeouts >= _MAX_TIMEOUTS:
                break
            outcome = evaluate(imports, steps, expression, recheck)
            if outcome["ending"] == "slow":
                timeouts += 1
            file.write(json.dumps(outcome) + "\n")
        file.write('{"ending": "unknown"}\n')  # Tells an orderly end from a process that died.
    os._exit(0)


if __name__ == "__main__":
    main(**json.load(sys.stdin))
