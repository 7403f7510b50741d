"""Tells whether what a program printed, or a function returned, is the right output.

It forgives what contest judges forgive. Most of them also forgive the spacing of a drawing and the letter case of any
word. This one does not, since in some tasks that is the answer.
"""

import json
import re
from dataclasses import dataclass
from decimal import Decimal

from rankwise.records import IoCase, Task

TOLERANCE = Decimal("1e-6")  # Absolute or relative, unless the statement names another.
VERDICTS = frozenset({"yes", "no", "true", "false", "possible", "impossible"})

_MAX_MONEY = 10**12  # A larger float has two decimals only because it has no room for more.
_NUMBER = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")  # 007 is text, and so is nan.
_REAL = re.compile(r"\.|[eE][+-]")
_POWER = r"(?:\b10[\s^*{(]*|\b1e)[-\u2212\u2013]\s?(\d{1,2})\b"
_STATED_TOLERANCE = re.compile(
    rf"(?:\berrors?\b|precision|accura|toleran|within|differ)[^.]{{0,160}}?{_POWER}"
    rf"|{_POWER}[^.]{{0,40}}?(?:error|precision|accura|toleran)",
    re.IGNORECASE,
)
_ANY_CASE = re.compile(
    r"\bany letter case|\b(print|output|answer)[^.]{0,80}\b(in (any|arbitrary|either) (case|register)"
    r"|is case[- ]insensitive)",
    re.IGNORECASE,
)
_EXACT_CASE = re.compile(r"\b(output|answer|judge|checker) is case[- ]sensitive", re.IGNORECASE)


class OutputJudge:
    def __init__(self, task: Task) -> None:
        """It takes the tolerance and the letter case that the statement allows."""
        stated = _STATED_TOLERANCE.search(task.statement)
        digits = int(stated[1] or stated[2]) if stated else 0
        self.tolerance = Decimal(10) ** -digits if 2 <= digits <= 12 else None
        self.any_lines = task.any_lines
        # The words that may be in any letter case. None stands for all.
        self.caseless = None if _ANY_CASE.search(task.statement) else VERDICTS
        if _EXACT_CASE.search(task.statement):
            self.caseless = frozenset()

    def accepts_output(self, case: IoCase, output: str) -> bool:
        given, wanted = _lines(output), _lines(case.output)
        if given == wanted:
            return True
        if self._spacing_counts(given, wanted) and _layout(given) != _layout(wanted):
            return False
        if not self.any_lines and _word_counts(given) != _word_counts(wanted):
            return False
        words, right, echoes = output.split(), case.output.split(), set(case.input.lower().split())
        return len(words) == len(right) and all(
            self._same_word(*pair, echoes) for pair in zip(words, right, strict=True)
        )

    def accepts_result(self, case: IoCase, result: str) -> bool:
        """`result` is JSON, as the case's output is."""
        try:
            return self._same_value(_value(result), _value(case.output))
        except (ValueError, RecursionError):
            return False

    def _spacing_counts(self, given: list[str], wanted: list[str]) -> bool:
        """It does in a drawing or a table. A stray space before or among a few numbers makes neither."""
        indents = _indents(wanted)
        has_gaps = any("  " in line.strip() for line in wanted)
        is_numeric = all(_NUMBER.fullmatch(word) for line in wanted for word in line.split())
        if self.any_lines:
            return len(indents) > 1 and not is_numeric
        if len(indents) > 1 or len(_indents(given)) > 1:
            return True
        if is_numeric:
            return max(indents, default=0) > 1 or (has_gaps and len(wanted) > 1)
        return any(indents) or has_gaps or any(line and not any(map(str.isalnum, line)) for line in wanted)

    def _same_word(self, given: str, wanted: str, echoes: set[str]) -> bool:
        """A word that the input holds too keeps its letter case, since the task may be to change it."""
        if given == wanted:
            return True
        if _NUMBER.fullmatch(given) and _NUMBER.fullmatch(wanted):
            is_real = _REAL.search(wanted) or (self.tolerance and _REAL.search(given))
            return self._close(Decimal(given), Decimal(wanted), bool(is_real))
        word = wanted.lower()
        return given.lower() == word and word not in echoes and (self.caseless is None or word in self.caseless)

    def _same_value(self, given: object, wanted: object) -> bool:
        if isinstance(given, list) and isinstance(wanted, list):
            return len(given) == len(wanted) and all(map(self._same_value, given, wanted))
        if isinstance(given, dict) and isinstance(wanted, dict):
            return given.keys() == wanted.keys() and all(self._same_value(given[key], wanted[key]) for key in wanted)
        if isinstance(given, _Number) and isinstance(wanted, _Number):
            return self._same_word(given.text, wanted.text, set())
        return given == wanted

    def _close(self, given: Decimal, wanted: Decimal, is_real: bool) -> bool:
        """A whole number gets no relative tolerance, which would let a large one be off by one."""
        if max(given.adjusted(), wanted.adjusted()) > 1000:  # No float, and perhaps too long for arithmetic.
            return given == wanted
        size = abs(wanted) if is_real else Decimal(0)
        has_cents = given.as_tuple().exponent == wanted.as_tuple().exponent == -2
        if has_cents and size < _MAX_MONEY and not self.tolerance:
            size = Decimal(0)
        return abs(given - wanted) <= (self.tolerance or TOLERANCE) * size.max(1)


@dataclass(frozen=True)
class _Number:
    """As JSON spells it. It may have any length, and it never equals True."""

    text: str


def _value(text: str) -> object:
    return json.loads(text, parse_int=_Number, parse_float=_Number, parse_constant=_Number)


def _lines(text: str) -> list[str]:
    """Without spaces at their ends, and without blank lines before the first or after the last."""
    return "\n".join(line.rstrip() for line in text.split("\n")).strip("\n").split("\n")


def _indents(lines: list[str]) -> set[int]:
    return {len(line) - len(line.lstrip()) for line in lines if line}


def _layout(lines: list[str]) -> list[list[str]]:
    """The spaces around each line's words."""
    return [re.split(r"\S+", line) for line in lines]


def _word_counts(lines: list[str]) -> list[int]:
    return [len(line.split()) for line in lines if line]
