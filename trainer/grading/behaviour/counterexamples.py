"""Writes down a difference between two outcomes: for people to read, and as a test."""

import json
from contextlib import suppress
from typing import Any

from rankwise.records import Counterexample, IoCase, Task, Witness
from trainer.grading.behaviour.probes import Outcome, Probe
from trainer.grading.behaviour.values import Call, leaves, to_source

_SHOWN_CHARS = 120
_HANGS = "does not finish"


def counterexample_of(
    probe: Probe, got: Outcome, expected: Outcome, witness: Witness, task: Task, any_order: bool
) -> Counterexample:
    assertion, imports = _assertion(probe.lines[-1], expected, any_order, has_pytest=not task.repo)
    return Counterexample(
        imports=tuple(sorted({*probe.origin.imports, *expected.imports, *imports})),
        steps=probe.lines[:-1],
        expression=probe.lines[-1],
        got={"raised": f"raises {got.source}", "slow": _HANGS}.get(got.ending, got.source),
        expected=expected.source,
        witness=witness,
        assertion="" if task.cases else assertion,
        case=_case(probe, expected) if task.cases else None,
    )


def in_words(example: Counterexample) -> str:
    steps = f"After {_short('; '.join(example.steps), 3)}, " if example.steps else ""
    got = example.got if example.got.startswith(("raises ", _HANGS)) else f"gives {example.got}"
    witness = "the reference gives" if example.witness == "reference" else "the other passers give"
    return f"{steps}{_short(example.expression)} {_short(got)}, where {witness} {_short(example.expected)}."


def _assertion(expression: str, expected: Outcome, any_order: bool, has_pytest: bool) -> tuple[str, tuple[str, ...]]:
    """An assertion and its imports. It must not fail a right patch for its rounding, or for an order left open."""
    value, source = expected.value, expected.source
    expression = f"list({expression})" if expected.is_lazy else expression
    if isinstance(value, float):
        return f"assert math.isclose({expression}, {source}, rel_tol=1e-6, abs_tol=1e-9)", ("import math",)
    if any(isinstance(leaf, float) and not leaf.is_integer() for leaf in leaves(value)):
        is_flat = bool(_items(value)) and all(isinstance(item, int | float | str) for item in _items(value))
        can_approximate = is_flat and has_pytest and not any_order
        return (f"assert {expression} == pytest.approx({source})", ("import pytest",)) if can_approximate else ("", ())
    if "float('nan')" in source or (any_order and any(isinstance(item, list | tuple) for item in _items(value))):
        return "", ()
    if any_order and isinstance(value, list | tuple):
        return f"assert sorted({expression}, key=repr) == sorted({source}, key=repr)", ()
    return f"assert {expression} {'is' if value is None else '=='} {source}", ()


def _items(value: Any) -> list[Any]:
    return list(value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ())


def _case(probe: Probe, expected: Outcome) -> IoCase | None:
    call = next((value for _, value in reversed(probe.statements) if isinstance(value, Call)), None)
    if call and to_source(call) == probe.lines[-1] and all(isinstance(key, int) for key, _ in call.arguments):
        with suppress(TypeError):
            return IoCase(input=json.dumps([one for _, one in call.arguments]), output=json.dumps(expected.value))
    return None


def _short(text: str, lines: int = 1) -> str:
    return text if len(text) <= lines * _SHOWN_CHARS else f"{text[: lines * _SHOWN_CHARS]}..."
