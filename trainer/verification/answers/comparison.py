"""Says whether two answers mean the same. Lists, tuples, intervals and equations are taken apart down to their values.

A reply can make this take for ever, so it runs as a process of its own. That reads a JSON line for each pair of
answers, and writes 1 or 0.
"""

import json
import os
import re
import resource
import signal
import sys
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise

from trainer.verification.answers import algebra
from trainer.verification.answers.notation import DECIMAL, bracketed, normalised, split
from trainer.verification.answers.units import agree, value_and_unit

MAX_BYTES = 2**31
ROUNDED_DIGITS = 6  # A decimal with this many significant digits may stand for a value that has no end, such as 1/3.
FLOAT_DIGITS = 15  # Digits past these are what floating point adds to 0.1 + 0.2.

_EXACT = Decimal(0)
_LIST = r"(?:[,;] *)?`(?:and|or)\b(?: `(?:maybe|perhaps|possibly))?|[,;]|\\cup\b"
_RELATION = r"(=|<|>|\\(?:le|ge|ne|in|approx)(?![a-zA-Z]))"
_FLIPPED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le", "=": "=", r"\ne": r"\ne"}
_SYMBOL = r"(?:\\[a-z]+\{[^{}]*\}|\\[a-zA-Z]+|`\w+|[a-zA-Z])(?:_\{(?:[^{}]|\{[^{}]*\})*\})?'*"
_NAME = re.compile(rf"(?:{_SYMBOL} ?)++(?:\([^()]*\))?|\((?: ?{_SYMBOL} ?,?)++\)")
_ALL_BUT_ONE = re.compile(r"[a-z] ?\\ne (.+)|\(-\\infty, \\infty\) ?(?:\\setminus|\\backslash|-) ?\\\{([^,]+)\\\}")
_CHOICE = re.compile(r"\(? ?`?([A-Z]) ?\)")
_MATRIX = re.compile(r"[(\[]? ?\\begin\{(?:[pb]?matrix|array\} ?\{[lcr ]*)\}(.*)\\end\{\w+\} ?[)\]]?")


def same_answer(given: str, right: str, tolerances: Sequence[Decimal] = ()) -> bool:
    """`tolerances` are absolute: one for all of the right answer's parts, or one for each."""
    right = normalised(right)
    if len(_items(right)) > 1 and ", " not in given:  # Where a list is due, 70,110 is one.
        given = re.sub(r",(?=[1-9])", ", ", given)
    given = normalised(given)
    if _squeezed(given) == _squeezed(right):
        return bool(given)
    givens, rights = _items(given), _items(right)
    if re.search(r"(<|>|\\[lg]e\b).*`and\b", given) and r"\cup" in right:  # That is an intersection.
        return False
    margins = list(tolerances) if len(tolerances) == len(rights) else [min(tolerances, default=_EXACT)] * len(rights)
    if len(rights) > 1 and len(givens) == len(rights):
        return _same_items(givens, rights, margins)
    if len(rights) == 1 and all(_same(one, rights[0], margins[0]) for one in givens):
        return True
    # "x = 1, y = 2" is the pair (1, 2), but "1 or 2" and the set of both are not.
    if re.search(r"`or\b|\\(cup|pm|\{|infty)", given + right) or (len(givens) > 1) == (len(rights) > 1):
        return False
    given, right = (f"({', '.join(items)})" if len(items) > 1 else items[0] for items in (givens, rights))
    return _same(given, right, min(margins))


def _items(text: str) -> list[str]:
    """The members of a list, a set or a union."""
    if len(items := split(text, _LIST)) > 1:
        return [member for item in items if item for member in _items(item)] or [text]
    if hole := _ALL_BUT_ONE.fullmatch(text):
        return [rf"(-\infty, {hole[1] or hole[2]})", rf"({hole[1] or hole[2]}, \infty)"]
    brackets, inside = bracketed(_without_name(text))
    if brackets == "{}":
        return _items(inside)
    if text.count(r"\pm") == 1:
        return [text.replace(r"\pm", sign) for sign in "+-"]
    return [text]


def _same_items(givens: list[str], rights: list[str], margins: Sequence[Decimal]) -> bool:
    """In any order, unless the right ones have different names and the given ones have none."""
    if len({_name_of(right) for right in rights} - {""}) > 1 and not any(map(_name_of, givens)):
        return all(map(_same, givens, rights, margins))
    unmatched = list(givens)
    for right, margin in sorted(zip(rights, margins, strict=True), key=lambda pair: pair[1]):
        if (match := next((given for given in unmatched if _same(given, right, margin)), None)) is None:
            return False
        unmatched.remove(match)
    return True


def _same(given: str, right: str, margin: Decimal) -> bool:
    if _squeezed(given) == _squeezed(right):
        return True
    givens, rights = split(given, _RELATION), split(right, _RELATION)
    if len(givens) > 1 or len(rights) > 1:
        return _same_relation(givens, rights, margin)
    (given_shape, givens), (right_shape, rights) = _components(given), _components(right)
    if given_shape or right_shape:
        is_alike = given_shape == right_shape or {given_shape, right_shape} in ({"()", "vector"}, {"[]", "vector"})
        return is_alike and len(givens) == len(rights) and all(map(_same, givens, rights, [margin] * len(rights)))
    if _same_words(given, right):
        return True
    # As algebra, "cat" would equal "act".
    return not re.fullmatch(r"`\w{2,}", right) and _same_quantity(given, right, margin)


def _components(text: str) -> tuple[str, list[str]]:
    """What kind of ordered thing it is, such as "[)" or "2 rows", and its entries. The kind of a single value is ""."""
    if matrix := _MATRIX.fullmatch(text):
        rows = [split(row, "&") for row in split(matrix[1], r"\\newline") if row]
        entries = [entry for row in rows for entry in row]
        return "vector" if len(rows) in (1, len(entries)) else f"{len(rows)} rows", entries
    brackets, inside = bracketed(text)
    if brackets and len(entries := split(inside, "[,;]")) > 1:
        return brackets, sorted(entries) if brackets == "{}" else entries
    return "", [text]


def _same_relation(givens: list[str], rights: list[str], margin: Decimal) -> bool:
    """Each list holds the sides, with the signs between them."""
    given_name, right_name = _name_of("".join(givens)), _name_of("".join(rights))
    if given_name and right_name and given_name != right_name:
        return _is_rearranged(givens, rights)
    # Asked for a + b, a reply may say "a + b = 5".
    if len(rights) == 1 and givens[1] == "=" and re.fullmatch(rf"(?:{_SYMBOL}|[-+ /|])++", givens[0]):
        givens = givens[2:]
    given_values, right_values = _stated_values(givens), _stated_values(rights)
    if any(_same(given, right, margin) for given in given_values for right in right_values):
        return True
    return _is_rearranged(givens, rights)


def _stated_values(sides: list[str]) -> list[str]:
    """What "x = 1/3 ≈ 0.33" or "1 < x ≤ 2" says that the answer is. Nothing, if it contradicts itself."""
    if interval := _as_interval(sides):
        return [interval]
    if len(sides) > 1 and sides[1] in ("=", r"\in", r"\approx") and _NAME.fullmatch(sides[0]):
        sides = sides[2:]
    values = sides[::2]
    if not set(sides[1::2]) <= {"=", r"\approx"}:
        return []
    links = zip(pairwise(values), sides[1::2], strict=True)
    holds = all(
        _same(one, other, _half_a_digit(other) if sign != "=" or "." in other else _EXACT)
        for (one, other), sign in links
    )
    return values if holds else []


def _as_interval(sides: list[str]) -> str:
    if len(sides) > 1 and set(sides[1::2]) <= {">", r"\ge"}:
        sides = [_FLIPPED.get(side, side) for side in reversed(sides)]
    if len(sides) == 1 or not set(sides[1::2]) <= {"<", r"\le"}:
        return ""
    is_variable = [bool(re.fullmatch(_SYMBOL, side)) and side not in (r"\pi", "e") for side in sides[::2]]
    if is_variable == [True, False]:
        sides = [r"-\infty", "<", *sides]
    elif is_variable == [False, True]:
        sides = [*sides, "<", r"\infty"]
    elif is_variable != [False, True, False]:
        return ""
    return f"{'(' if sides[1] == '<' else '['}{sides[0]}, {sides[4]}{')' if sides[3] == '<' else ']'}"


def _is_rearranged(givens: list[str], rights: list[str]) -> bool:
    """Whether one relation is the other rearranged, as y = 2x + 1 is 4x - 2y + 2 = 0."""
    if len(givens) != 3 or len(rights) != 3 or rights[1] not in _FLIPPED:
        return False
    factor = algebra.ratio(*(f"({left})-({right})" for left, _, right in (givens, rights)))
    return factor != 0 and givens[1] == (rights[1] if factor > 0 else _FLIPPED[rights[1]])


def _same_words(given: str, right: str) -> bool:
    """Words match in any letter case, and so does the letter of a choice. "(B) 12" gives both B and 12."""
    if (choice := _CHOICE.match(given)) and (rest := given[choice.end() :].strip()) and not _CHOICE.search(rest):
        return _same(choice[1], right, _EXACT) or _same(rest, right, _EXACT)
    if "`" not in right and not _CHOICE.fullmatch(right):
        return False
    given, right = (re.sub(r"(?i)^`?(the|an?) (?=`)|[`()\"' ]|!$", "", text).casefold() for text in (given, right))
    return given == right and not re.search(r"[+^/\\]|\d *[a-z]$", right)


def _same_quantity(given: str, right: str, margin: Decimal) -> bool:
    if right.endswith("`pm") and (clock := re.fullmatch(r"(1[3-9]|2[0-3])(:\d\d)", given)):
        given = f"{int(clock[1]) - 12}{clock[2]} `pm"
    (given_value, given_unit), (right_value, right_unit) = value_and_unit(given), value_and_unit(right)
    if not agree(given_unit, right_unit):
        return False
    if "%" in given_unit - right_unit:  # 25% may answer 0.25 or 25, but 0.25% does not answer 0.25.
        is_share = bool(re.match(r"-?0?\.|\\frac|\d+/", right_value))
        as_share = _same_value(f"({given_value})/100", right_value, margin)
        return as_share or (not is_share and _same_value(given_value, right_value, margin))
    if "%" in right_unit - given_unit and _same_value(given_value, f"({right_value})/100", margin / 100):
        return True
    if _same_value(given_value, right_value, margin):
        return True
    return bool(given_unit) != bool(right_unit) and algebra.equal(given, right, margin)  # "2 m" may be a product.


def _same_value(given: str, right: str, margin: Decimal) -> bool:
    if _squeezed(given) == _squeezed(right):
        return True
    givens, rights = split(given, ":"), split(right, ":")
    if len(givens) > 1 or len(rights) > 1:
        return _same_time_or_ratio(givens, rights)
    numbers = [Decimal(text) for text in (given, right) if re.fullmatch(rf"[-+]?{DECIMAL}", text)]
    for number in numbers:
        _, digits, exponent = number.as_tuple()
        if "." in str(number) and int(exponent) < 0:
            if len(digits) - FLOAT_DIGITS in (1, 2) and re.search(r"\.\d*(0{6}|9{6})\d?[1-9]$", str(number)):
                margin = max(margin, abs(number) / 10**FLOAT_DIGITS)
            elif len(digits) >= ROUNDED_DIGITS and len(numbers) == 1 and algebra.is_endless(given, right):
                margin = max(margin, _half_a_digit(str(number)))
    return algebra.equal(given, right, margin)


def _same_time_or_ratio(givens: list[str], rights: list[str]) -> bool:
    """Part by part, since 7:15 is not 14:30. The ratio 3:4 is also 3/4, and 7:00 is also 7."""
    if len(givens) == len(rights):
        return all(map(algebra.equal, givens, rights))
    single, pair = sorted((givens, rights), key=len)
    if len(single) != 1 or len(pair) != 2:
        return False
    if pair[1] == "00":
        return algebra.equal(single[0], pair[0])
    return bool(re.search("/|frac", single[0])) and algebra.equal(single[0], f"({pair[0]})/({pair[1]})")


def _half_a_digit(text: str) -> Decimal:
    """How far a value can lie from this number, if it rounds to it."""
    number = re.fullmatch(rf"-?({DECIMAL})", value_and_unit(text)[0])
    return Decimal(5).scaleb(int(Decimal(number[1]).as_tuple().exponent) - 1) if number else _EXACT


def _name_of(text: str) -> str:
    """The x of "x = 3"."""
    name, *values = split(text, "=|<|>")
    return _squeezed(name) if values and _NAME.fullmatch(name) else ""


def _without_name(text: str) -> str:
    name, *values = split(text, r"=|\\in(?![a-zA-Z])")
    return values[0] if len(values) == 1 and _NAME.fullmatch(name) else text


def _squeezed(text: str) -> str:
    """Without the spaces that mean nothing. Those in "1 2" and "3e - 5" do."""
    return re.sub(r"(?<!\d)(?<!\de) |(?<!\de) (?!\d)|`", "", text)


def serve() -> None:
    replies, sys.stdout = sys.stdout.fileno(), sys.stderr
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    for line in sys.stdin:
        given, right, tolerances, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process.
        try:
            is_same = same_answer(given, right, [Decimal(tolerance) for tolerance in tolerances])
        except Exception:  # On nonsense, sympy raises errors of every type.
            is_same = False
        os.write(replies, b"1" if is_same else b"0")


if __name__ == "__main__":
    serve()
