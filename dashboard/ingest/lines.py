"""Reads the lines of a stream. What passes here can be stored and shown; a line that does not costs only itself."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError

from dashboard.fields import storable
from dashboard.metrics.storage import LAST_STEP, MAX_KEY_CHARS, MAX_KEYS
from rankwise.client.lines import Line, Opened
from rankwise.errors import InputError
from rankwise.events import Ended, GroupFinished, Logged, Measured
from rankwise.records import Credit, Rollout, Verdict
from rankwise.validation import FailsFast, shortened

LAST_TIME = 2.0**37  # In the year 6325. A datetime ends in 9999.
LARGEST = 1e30  # Of a reward or an advantage. Sums and squares of such numbers stay finite.
_NUMBERS = frozenset((float, int))


class Points(NamedTuple):
    step: int
    values: dict[str, float]


Body = Points | GroupFinished | Logged | Ended


class _Line(Line, FailsFast):
    pass


def read_line(line: bytes) -> tuple[float, Body]:
    """Its time and what it says, or an InputError. Most lines hold plain points, and those become no record."""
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
    fields, problems = _parsed(line), list[str]()
    if not isinstance(fields, dict) or not {"stream", "run", "time"} <= fields.keys():
        raise InputError('A stream starts with a line that has "stream", "run" and "time", as `rankwise.init` writes.')
    if fields.get("version", 1) != 1:
        raise InputError("This stream was written by a newer Rankwise. Upgrade the server.")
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
        rollouts = {rollout.id: rollout for rollout in body.group.rollouts}
        if not rollouts:
            yield "The group has no rollouts."
        if len(set(map(storable, rollouts))) < len(body.group.rollouts):
            yield "Two rollouts of the group have the same id."
        for rollout in rollouts.values():
            yield from _rollout_faults(rollout)
        if body.verdict:
            yield from _verdict_faults(body.verdict, rollouts)
        for credit in filter(None, (body.credit, body.shadow)):
            yield from _credit_faults(credit, rollouts)


def _rollout_faults(rollout: Rollout) -> Iterator[str]:
    name = shortened(rollout.id, 60)
    if not all(map(_is_usable, (rollout.reward, *rollout.terms.values()))):
        yield f"The reward of rollout {name!r} is too large."
    if not all(0 <= turn.tokens < 2**31 for turn in rollout.turns):
        yield f"Rollout {name!r} has an impossible number of tokens."
    if tokens := rollout.tokens:
        fits = len(tokens.spans) == len(rollout.turns) and all(0 <= a <= b <= len(tokens.ids) for a, b in tokens.spans)
        sampled = sum(end - start for start, end in tokens.spans)
        if not fits or len(tokens.logprobs) != sampled or {len(tokens.entropies), len(tokens.texts)} - {0, sampled}:
            yield f"The tokens of rollout {name!r} do not fit its turns."


def _verdict_faults(verdict: Verdict, rollouts: dict[str, Rollout]) -> Iterator[str]:
    ranked = [name for tie in verdict.ranking for name in tie]
    shown = [name for transcript in verdict.transcripts for name in transcript.aliases.values()]
    for name in (*ranked, *shown, *verdict.assessments, *verdict.unmet):
        if name not in rollouts:
            yield f"The verdict names the rollout {shortened(name, 60)!r}, which is not in the group."
    if len(set(ranked)) < len(ranked):
        yield "The verdict ranks a rollout twice."
    if not math.isfinite(verdict.seconds):
        yield "The verdict's seconds are not a finite number."


def _credit_faults(credit: Credit, rollouts: dict[str, Rollout]) -> Iterator[str]:
    if not _is_usable(credit.scale):
        yield "The credit's scale is not a finite number."
    for name, share in credit.shares.items():
        numbers = (share.reward, share.length_penalty, share.advantage_before, share.advantage, share.factor)
        if name not in rollouts:
            yield f"The credit names the rollout {shortened(name, 60)!r}, which is not in the group."
        elif not all(map(_is_usable, (*numbers, share.rank, *share.turn_advantages))):
            yield f"The credit of rollout {shortened(name, 60)!r} is not a finite number."
        elif len(share.turn_advantages) not in (0, len(rollouts[name].turns)):
            yield f"The advantages of rollout {shortened(name, 60)!r} do not fit its turns."


def _is_usable(number: float | None) -> bool:
    return number is None or abs(number) <= LARGEST
