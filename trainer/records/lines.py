"""Reads the lines of a stream. What passes here can be stored and shown; a line that does not costs only itself."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError

from rankwise.client.lines import Line, Opened
from rankwise.errors import InputError
from rankwise.events import Ended, GroupFinished, Logged, Measured
from rankwise.validation import FailsFast, shortened
from trainer.records.consistency import faults_of

LAST_TIME = 2.0**37  # In the year 6325. A datetime ends in 9999.
LAST_STEP = 2**53 - 1  # JavaScript counts exactly up to there.
MAX_CONTAINERS = 2_000_000  # Parsed, each takes many times its bytes. Brackets in texts count too.
MAX_KEY_CHARS = 250
MAX_KEYS = 20_000  # In one write. Each new key costs rows of its own.

_NUMBERS = frozenset((float, int))


class Points(NamedTuple):
    step: int
    values: dict[str, float]


Body = Points | GroupFinished | Logged | Ended


class _Line(Line, FailsFast):
    pass


def read_line(line: bytes) -> tuple[float, Body]:
    """Its time and what it says, or an InputError. Most lines hold plain points, and those become no record."""
    _check_room(line)
    try:
        time, body = (fields := orjson.loads(line))["time"], fields["body"]
        if body["type"] == "measured" and 0 <= time <= LAST_TIME:
            step, values = body["step"], body["values"]
            if type(step) is int and 0 <= step <= LAST_STEP and _are_plain(values):
                return time, Points(step, values)
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    return read_record(line)


def _are_plain(values: dict[str, Any]) -> bool:
    fit = len(values) <= MAX_KEYS and "" not in values and max(map(len, values)) <= MAX_KEY_CHARS
    return fit and _NUMBERS.issuperset(map(type, values.values()))


def read_record(line: bytes) -> tuple[float, Body]:
    """Like `read_line`, but slower."""
    try:
        record = _Line.model_validate(_parsed(line))
    except ValidationError as error:
        raise InputError(_first_problem(error)) from None
    if not 0 <= record.time <= LAST_TIME:
        raise InputError(f"The time {record.time} is not in Unix seconds.")
    if fault := next(_faults(body := record.body), ""):
        raise InputError(fault)
    return record.time, Points(body.step, body.values) if isinstance(body, Measured) else body


def read_opened(line: bytes) -> tuple[Opened, list[str]]:
    """Also returns what was wrong with the fields that a run can do without. Those take their defaults."""
    _check_room(line)
    fields, problems = _parsed(line), list[str]()
    if not isinstance(fields, dict) or not {"stream", "run", "time"} <= fields.keys():
        raise InputError('A stream starts with a line that has "stream", "run" and "time", as `rankwise.init` writes.')
    if fields.get("version", 1) != 1:
        raise InputError("This stream was written by a newer Rankwise. Upgrade the one that reads it.")
    while True:
        try:
            opened = Opened.model_validate(fields)
            break
        except ValidationError as error:
            if (name := str(error.errors()[0]["loc"][0])) in ("stream", "run", "time"):
                raise InputError(_first_problem(error)) from None
            problems.append(_first_problem(error))
            del fields[name]
    if not 0 <= opened.time <= LAST_TIME:
        raise InputError(f"The time {opened.time} is not in Unix seconds.")
    for name in ("steps", "from_step"):
        if not -1 <= (getattr(opened, name) or 0) <= LAST_STEP:  # From step -1, even step 0 happens again.
            problems.append(f"{name}: It must lie between 0 and {LAST_STEP}.")
            opened = opened.model_copy(update={name: Opened.model_fields[name].default})
    return opened, problems


def is_superseded(step: int, time: float, rewinds: Iterable[tuple[int, float]]) -> bool:
    """`rewinds` has the `from_step` and the opening time of the run's other streams."""
    return any(step > from_step and time < opened_at for from_step, opened_at in rewinds)


def _check_room(line: bytes) -> None:
    if len(line) > MAX_CONTAINERS and line.count(b"{") + line.count(b"[") > MAX_CONTAINERS:
        raise InputError(f"A line may hold {MAX_CONTAINERS:,} objects and lists.")


def _parsed(line: bytes) -> Any:
    """Python's own parser, since it alone takes lone surrogates, which the records then replace."""
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    raise InputError("It is not JSON.")


def _first_problem(error: ValidationError) -> str:
    first = error.errors(include_url=False, include_input=False)[0]
    return f"{shortened('.'.join(map(str, first['loc']))) or 'The line'}: {shortened(first['msg'])}."


def _faults(body: Measured | GroupFinished | Logged | Ended) -> Iterator[str]:
    if isinstance(body, Measured | GroupFinished) and not 0 <= body.step <= LAST_STEP:
        yield f"A step must lie between 0 and {LAST_STEP}."
    if isinstance(body, Measured):
        if len(body.values) > MAX_KEYS:
            yield f"A line may hold {MAX_KEYS:,} keys."
        for key in body.values:
            if not 0 < len(key) <= MAX_KEY_CHARS:
                yield f"A key has 1 to {MAX_KEY_CHARS} characters, unlike {shortened(key, 60)!r}."
    if isinstance(body, GroupFinished):
        yield from faults_of(body)
