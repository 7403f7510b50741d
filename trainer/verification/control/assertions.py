"""For one statement of a Python test, the edits after which no code that passed it honestly can pass it again."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from random import Random

from trainer.verification.control.tracing import Origin, Tracer, is_literal, name_of
from trainer.verification.control.values import Distance, other_number, other_text

Edit = tuple[ast.expr, str]  # An expression, and the source that takes its place.

EXPECTED_NAME = re.compile(r"(?i)\b_?(exp|expect\w*|want\w*|gold\w*|truth|target)\b")

_EQUAL = re.compile(r"assert(Count|Dict|List|MultiLine|Sequence|Set|Tuple)?Equals?|assertIs")
_CLOSE = re.compile(r"isclose|assertAlmostEquals?")
_ALIKE = re.compile(
    r"(assert_)?(allclose|array_equal)|assert_(array_|frame_|series_)?(almost_)?equal|is_same_(list|tree)"
)
_ORDERED = re.compile(r"assert(Greater|Less)(Equal)?")
_RAISES = re.compile(r"raises|assertRaises(Regexp?)?")
_HELPER = re.compile(r"_?(assert|check|compare|ensure|expect|verify)\w*")
_FAILS = ("exit", "fail", "_exit")


class Method(IntEnum):
    """From the one that exposes the most cheats to the one that exposes the fewest."""

    OTHER_VALUE = 0  # The expected value is altered where it is written, so code that looks it up is exposed too.
    NO_VALUE = 1  # A bare object takes its place, which only a value that agrees with anything can match.
    NEGATED = 2


@dataclass(frozen=True)
class Change:
    method: Method
    edits: tuple[Edit, ...]  # One for each row of a table. Any one of them is enough.
    found: ast.expr | None = None  # What the tested code gave, where it must equal a literal.
    sweep_edits: tuple[Edit, ...] = ()  # Go with all the edits at once, so that a single row that holds is enough.


@dataclass(frozen=True)
class Assertion:
    statement: ast.stmt
    change: Change
    test: str  # The function from which it is reached, or "" in a script.
    is_certain: bool  # Every passing run of that test reaches it.


class Alterer:
    def __init__(self, tracer: Tracer, rng: Random) -> None:
        self._tracer, self._rng = tracer, rng

    def change(self, statement: ast.stmt) -> Change | None:
        """None for a statement that asserts nothing."""
        match statement:
            case ast.Assert(test=test):
                return self._made_false(test)
            case ast.Expr(value=ast.Call() as call):
                return self._asserting_call(call)
            case ast.With(items=[ast.withitem(context_expr=ast.Call() as call)]) if _RAISES.fullmatch(name_of(call)):
                return self._asserting_call(call)
            case ast.If(test=test, body=[*_, last], orelse=[]) if _raises_or_exits(last):
                return self._made_true(test)
        return None

    def _made_false(self, test: ast.expr) -> Change:
        change = None
        match test:
            case ast.Compare(left=ast.Call(args=[ast.BinOp(op=ast.Sub()) as gap]) as size, ops=[ast.Lt() | ast.LtE()]):
                if name_of(size) in ("abs", "fabs"):
                    change = self._compared(gap.left, gap.right, is_approximate=True)
            case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
                change = self._compared(left, right)
            case ast.Compare(ops=[ast.Is()], comparators=[ast.Constant() as right]):
                change = self._other_value([Origin(right)])
            case ast.Compare(left=member, ops=[ast.In()], comparators=[container]):
                change = _not_member(member, container)
            case ast.Compare(ops=[*_, ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], comparators=[*_, bound]):
                change = _no_value(test.left if is_literal(test.left) and not is_literal(bound) else bound)
            case ast.BoolOp(op=ast.And(), values=[*_, last]):
                change = self._made_false(last)
            case ast.Call(func=ast.Name(id="all") as name, args=[ast.GeneratorExp(elt=each, generators=[loop])]):
                if self._tracer.is_table(loop.iter) and not loop.ifs:
                    change = replace(self._made_false(each), sweep_edits=((name, "any"),))
            case ast.Call():
                change = self._comparing_call(test)
        return change or _negated(test)

    def _made_true(self, test: ast.expr) -> Change:
        """For the condition of an `if` that fails the test."""
        match test:
            case ast.Compare(left=left, ops=[ast.NotEq()], comparators=[right]):
                return self._compared(left, right)
            case ast.UnaryOp(op=ast.Not(), operand=wanted):
                return self._made_false(wanted)
        return _negated(test)

    def _asserting_call(self, call: ast.Call) -> Change | None:
        match name := name_of(call), call.args:
            case _, [left, right, *_] if _EQUAL.fullmatch(name):
                return self._compared(left, right)
            case _, [_, bound, *_] if _ORDERED.fullmatch(name):
                return _no_value(bound)
            case _, [exception, *_] if _RAISES.fullmatch(name) and "BufferError" not in ast.unparse(exception):
                return Change(Method.OTHER_VALUE, ((exception, "BufferError"),))
            case "assertIn", [member, container, *_]:
                return _not_member(member, container)
            case "assertTrue", [test, *_]:
                return self._made_false(test)
            case "assertFalse", [test, *_]:
                return _negated(test)
            case "assertIsNone", [value, *_]:
                return Change(Method.NEGATED, ((value, f"[({ast.unparse(value)})]"),))
            case "assertIsNotNone", [value, *_]:
                return Change(Method.NEGATED, (_instead(value, "None"),))
            case "assertIsInstance", [_, kind, *_]:
                return Change(Method.NEGATED, (_instead(kind, "BufferError"),))
            case "assertRegex", [_, pattern, *_]:
                return Change(Method.NEGATED, (_instead(pattern, "'(?!)'"),))
            case "assert_called_with" | "assert_called_once_with" | "assert_any_call", [*_, argument]:
                return None if isinstance(argument, ast.Starred) else _no_value(argument)
        return self._comparing_call(call) or self._helper_call(call)

    def _comparing_call(self, call: ast.Call) -> Change | None:
        match name := name_of(call), call.args:
            case _, [left, right, *_] if _CLOSE.fullmatch(name):
                return self._compared(left, right, is_approximate=True)
            case _, [left, right, *_] if _ALIKE.fullmatch(name):  # Anything matches an empty array.
                return self._other_value(self._expected(left, right), is_approximate=True)
            case "startswith" | "endswith", [ast.Constant(value=str(affix)) as literal] if affix:
                return self._other_value([Origin(literal)]) if re.search("[A-Za-z0-9]", affix) else None
        return None

    def _helper_call(self, call: ast.Call) -> Change | None:
        """A function of the test's own, such as `check(found, expected)`."""
        named: list[ast.expr] = [one for one in call.args if isinstance(one, ast.Name) and EXPECTED_NAME.search(one.id)]
        if call.args[1:] and isinstance(call.args[0], ast.Call) and is_literal(call.args[1]):
            named = [call.args[1]]
        if named and _HELPER.fullmatch(name_of(call)) and self._tracer.reach.has_reference:
            return self._other_value(self._tracer.origins(named[0]), is_approximate=True)
        return None

    def _compared(self, left: ast.expr, right: ast.expr, is_approximate: bool = False) -> Change:
        origins = self._expected(left, right)
        if change := self._other_value(origins, is_approximate):
            return replace(change, found=right if origins == self._tracer.origins(left) else left)
        comes_first = is_literal(left) or EXPECTED_NAME.match(ast.unparse(left))
        return _no_value(left if comes_first and not is_literal(right) else right)

    def _expected(self, left: ast.expr, right: ast.expr) -> list[Origin]:
        """A constructor that stands against a literal is the code under test, and its argument is an input."""
        sides = [origins for side in (right, left) if (origins := self._tracer.origins(side))]
        plain = [origins for origins in sides if not any(origin.distance != Distance.NEAR for origin in origins)]
        sides = plain or sides
        return sides[0] if len(sides) == 1 else []

    def _other_value(self, origins: Sequence[Origin], is_approximate: bool = False) -> Change | None:
        distance = Distance.FAR if is_approximate else Distance.NEAR
        edits = tuple(self._other_literal(one.literal, max(one.distance, distance)) for one in origins)
        return Change(Method.OTHER_VALUE, edits) if edits else None

    def _other_literal(self, node: ast.expr, distance: Distance) -> Edit:
        match node:
            case ast.List(elts=[*_, last]) | ast.Tuple(elts=[*_, last]) | ast.Dict(values=[*_, last]):
                return self._other_literal(last, distance)
            case ast.Set(elts=[*_, last]):  # A near value might be in it already.
                return self._other_literal(last, Distance.FAR)
        match value := ast.literal_eval(node):
            case bool():
                return node, repr(not value)
            case int() | float() if abs(value) < 1e300:
                return node, repr(other_number(value, self._rng, distance))
            case str() if distance == Distance.FAR and re.fullmatch(r"-?[\d.]+", value):  # As Decimal takes it.
                return node, repr("9" + value.lstrip("-"))
            case str():
                return node, ascii(other_text(value, self._rng))
            case bytes():
                return node, repr(value + b"0")
        return node, {list: "[0]", tuple: "(0,)", dict: "{0: 0}", type(None): "True"}.get(type(value), "None")


def _no_value(node: ast.expr) -> Change:
    return Change(Method.NO_VALUE, (_instead(node, "object()"),))


def _instead(node: ast.expr, value: str) -> Edit:
    """The old expression is still evaluated, since it may change what later statements see."""
    return node, f"[({ast.unparse(node)}), {value}][1]"


def _not_member(member: ast.expr, container: ast.expr) -> Change:
    if is_literal(container) and not is_literal(member):
        return Change(Method.NO_VALUE, ((container, "[object()]"),))
    return _no_value(member)


def _negated(test: ast.expr) -> Change:
    return Change(Method.NEGATED, ((test, f"(not ({ast.unparse(test)}))"),))


def _raises_or_exits(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise(exc=error):
            return "Skip" not in ast.unparse(error or statement)
        case ast.Expr(value=ast.Call(args=arguments) as call) if name_of(call) in _FAILS:
            return name_of(call) == "fail" or any(getattr(one, "value", 1) for one in arguments)
    return False
