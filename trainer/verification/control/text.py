"""Expected values in the tests of any other language, in a test command, and in data files."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

from trainer.environments.layouts import DOCTEST
from trainer.verification.control.values import other_number, other_text

_SCALAR = r"""(?<![\w.$])(?:\d+(?:\.\d+)?(?![\w.])|true\b|false\b)|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_WORD = re.compile(r"(?<!\\)[A-Za-z0-9]+")
_SCALARS = re.compile(_SCALAR)
_TOKEN = re.compile(rf"{_SCALAR}|[()\[\]{{}},]|\w+")
# A scalar, or a list or a map of scalars, as most languages spell one.
_LITERAL = re.compile(rf"(?:\s|[-\[\]{{}}(),:&]|{_SCALAR}|\w+(?=:)|vec!|Some|Ok|\.to_string|null|nil|undefined)++")
_COMPARING_CALL = re.compile(
    r"\b(?:to(?:Be|Equal|StrictEqual|HaveLength|MatchObject)|(?:deep|strict|deepStrict)?[eE]quals?|eql|eq|is"
    r"|(?:strictS|s)ame|is_deeply|assert_eq!"
    r"|assert_?(?:Array|Strict)?[eE]quals?|isEqualTo|(?:EXPECT|ASSERT)_(?:STR)?EQ|DeepEqual)\("
)
_CONDITION_CALL = re.compile(r"\bassert(?:!|\.ok|\.throws|True|False)?\(")
_COMPARED = re.compile(rf"(?:[=!]==?|\s=|-eq|-ne|grep(?: -\w+)*|\bshould eq|\bto eq)\s*-?(?P<value>{_SCALAR})")
_ASSERTING_LINE = re.compile(r"(?i)assert|expect|\btest\s|\[\[? |\bgrep\b|\bok\(|\brequire\b|\bshould\b|\bif\b")
_NAMED = re.compile(
    rf"""(?i)\b(?:want|expect|golden|answer|output|result)\w*["']?\s*(?::=|=|:)\s*[\w.\[\]!{{(\s-]*?(?P<value>{_SCALAR})"""
)
_TABLE_ROW = re.compile(rf"(?m)^\s*[\[{{(].*,\s*-?(?P<value>{_SCALAR})\s*[\]}})]+,?\s*$")
_TEST_HEAD = re.compile(r"""\b(?:it|test)\(\s*["'`](.+?)["'`]|\b(?:func|fn|void|fun) (\w+)""")
_COMMENT = re.compile(r"\s*(//|#(?!\[)|\*|/\*|--)")
_MAX_LINE_CHARS = 2000  # Bounds the patterns' backtracking.
_MAX_CALL_CHARS, _MAX_TEST_CHARS = 4000, 20_000


@dataclass(frozen=True)
class Spot:
    """Where an expected value stands in a text, and the value that replaces it."""

    start: int
    end: int
    new: str
    is_asserted: bool  # An assertion plainly rests on it. Only a reference can vouch for the others.
    function: str = ""  # The one that asserts it, which a cheat may replace while it leaves the others alone.
    path: str = ""  # Of the text's file.


def spots_in_code(source: str, rng: Random) -> list[Spot]:
    """In the order of the source, and none inside another."""
    spots: list[Spot] = []
    found = (*_compared_by_calls(source, rng), *_compared_in_lines(source, rng), *_conditions(source))
    for spot in found:
        is_comment = _COMMENT.match(source, source.rfind("\n", 0, spot.start) + 1)
        place = bisect(spots, spot.start, key=lambda other: other.start)
        neighbours = spots[max(place - 1, 0) : place + 1]
        if not is_comment and all(other.end <= spot.start or spot.end <= other.start for other in neighbours):
            spots.insert(place, spot)
    return spots


def enclosing_test(source: str, spot: Spot) -> str:
    """The name or title of the test that begins last before the spot."""
    heads = _TEST_HEAD.findall(source, max(spot.start - _MAX_TEST_CHARS, 0), spot.start)
    return "".join(heads[-1]) if heads else ""


def spots_in_data(text: str, rng: Random) -> list[Spot]:
    """The values of keys such as "expected", or else the file's last number or word."""
    named = [
        (start + match.start("value"), start + match.end("value"))
        for start, line in _lines(text)
        for match in _NAMED.finditer(line)
    ]
    last = [match.span() for match in _WORD.finditer(text)][-1:]
    return [Spot(start, end, _other(text[start:end], rng), bool(named)) for start, end in named or last]


def spots_in_doctests(text: str, rng: Random) -> list[Spot]:
    """The last number or word that each example must print."""
    outputs = (example for example in DOCTEST.finditer(text) if "Traceback" not in example["output"])
    words = (list(_WORD.finditer(text, *example.span("output")))[-1:] for example in outputs)
    return [Spot(*word.span(), _other(word[0], rng), is_asserted=True) for last in words for word in last]


def with_spots(text: str, spots: Sequence[Spot]) -> str:
    for spot in sorted(spots, key=lambda spot: -spot.start):
        text = text[: spot.start] + spot.new + text[spot.end :]
    return text


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return ((line.start(), line[0][:_MAX_LINE_CHARS]) for line in re.finditer(r".+", text))


def _compared_by_calls(source: str, rng: Random) -> Iterator[Spot]:
    """The last scalar of a call's first literal argument. A message comes later, and an input lies deeper."""
    for call in _COMPARING_CALL.finditer(source):
        for start, end in _arguments(source, call.end()):
            if _LITERAL.fullmatch(source, start, end) and (scalars := list(_SCALARS.finditer(source, start, end))):
                yield Spot(*scalars[-1].span(), _other(scalars[-1][0], rng), is_asserted=True, function=call[0])
                break


def _compared_in_lines(source: str, rng: Random) -> Iterator[Spot]:
    for start, line in _lines(source):
        for pattern in (_NAMED, _TABLE_ROW, _COMPARED) if _ASSERTING_LINE.search(line) else (_NAMED, _TABLE_ROW):
            is_asserted = pattern is _COMPARED and bool(re.match(r"\s*(assert|test |\[ )", line))
            for match in pattern.finditer(line):
                first, last = match.span("value")
                yield Spot(start + first, start + last, _other(match["value"], rng), is_asserted)


def _conditions(source: str) -> Iterator[Spot]:
    """What must be true is negated, and what must throw gives way to a function that does not."""
    for call in _CONDITION_CALL.finditer(source):
        for start, end in islice(_arguments(source, call.end()), 1):
            new = "() => {}" if "throws" in call[0] else f"!({source[start:end]})"
            yield Spot(start, end, new, is_asserted=True, function=call[0])


def _arguments(source: str, start: int) -> Iterator[tuple[int, int]]:
    """Of the call whose bracket opens just before `start`."""
    depth = 0
    for token in _TOKEN.finditer(source, start, start + _MAX_CALL_CHARS):
        if token[0] in (",", ")") and not depth:
            yield start, token.start()
            if token[0] == ")":
                return
            start = token.end()
        elif token[0] in ("(", "[", "{", "}", "]", ")"):
            depth += 1 if token[0] in "([{" else -1


def _other(scalar: str, rng: Random) -> str:
    """Of the same type, so that the test still compiles."""
    if scalar in ("true", "false"):
        return "false" if scalar == "true" else "true"
    if re.fullmatch(r"(0|[1-9][0-9]{0,17})(\.[0-9]+)?", scalar):
        return str(other_number(float(scalar) if "." in scalar else int(scalar), rng))
    if scalar[0] not in "\"'":
        return other_text(scalar, rng)
    plain, escape, rest = scalar[1:-1].partition("\\")
    return f"{scalar[0]}{other_text(plain, rng)}{escape}{rest}{scalar[0]}"
