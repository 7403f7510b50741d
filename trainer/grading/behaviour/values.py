"""Arguments and results, read from the source that the sandbox wrote. Nothing here runs any of it."""

import ast
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from trainer.tasks.python import UNPARSABLE, compiling

UNREADABLE = (*UNPARSABLE, TypeError, ArithmeticError)


@dataclass(frozen=True)
class Name:
    """Source that stays as it is, such as a variable or a member of an enumeration."""

    source: str


@dataclass(frozen=True)
class Call:
    callee: str
    arguments: tuple[tuple[int | str, Any], ...]  # Each under its position or its keyword.

    @property
    def function(self) -> str:
        return self.callee.rpartition(".")[2]


def read_statement(source: str) -> tuple[str, Any]:
    """What a statement assigns to, if anything, and its value. Raises one of UNREADABLE."""
    with compiling():
        match ast.parse(source).body:
            case [ast.Assign(targets=[target], value=value)]:
                return ast.unparse(target), _value_of(value)
            case [ast.Expr(value=value)]:
                return "", _value_of(value)
    raise ValueError(source)


def to_source(value: Any) -> str:
    match value:
        case Name():
            return value.source
        case Call():
            parts = (
                f"{key}={to_source(one)}" if isinstance(key, str) else to_source(one) for key, one in value.arguments
            )
            return f"{value.callee}({', '.join(parts)})"
        case list():
            return f"[{', '.join(map(to_source, value))}]"
        case tuple():
            return f"({to_source(value[0])},)" if len(value) == 1 else f"({', '.join(map(to_source, value))})"
        case set():
            return "{" + ", ".join(sorted(map(to_source, value))) + "}" if value else "set()"
        case dict():
            return "{" + ", ".join(f"{to_source(key)}: {to_source(one)}" for key, one in value.items()) + "}"
    return repr(value)


def same(first: Any, second: Any, any_order: bool = False) -> bool:
    """Equality as a lenient test sees it: numbers may differ by rounding, and a list equals a tuple."""
    match first, second:
        case (float(), int() | float()) | (int(), float()):
            is_finite = max(abs(first), abs(second)) < sys.float_info.max
            return is_finite and math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-9)
        case (list() | tuple(), list() | tuple()):
            if any_order:
                first, second = _in_order(first), _in_order(second)
            return len(first) == len(second) and all(map(same, first, second))
        case dict(), dict():
            return first.keys() == second.keys() and all(same(first[key], second[key], any_order) for key in first)
        case Call("Decimal", ((_, str(one)),)), Call("Decimal", ((_, str(other)),)) if one != other:
            with suppress(ArithmeticError):
                return Decimal(one) == Decimal(other)
            return False
        case Call(), Call():
            return first.callee == second.callee and same(dict(first.arguments), dict(second.arguments), any_order)
    return bool(first == second)


def _in_order(items: Iterable[Any]) -> list[Any]:
    return sorted((_in_order(item) if isinstance(item, list | tuple) else item for item in items), key=to_source)


def leaves(value: Any) -> Iterator[Any]:
    match value:
        case Call():
            yield from leaves([one for _, one in value.arguments])
        case dict():
            yield from leaves([*value, *value.values()])
        case list() | tuple() | set():
            for one in value:
                yield from leaves(one)
        case _:
            yield value


def _value_of(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as value)):
            return -value
        case ast.List(elts=items):
            return list(map(_value_of, items))
        case ast.Tuple(elts=items):
            return tuple(map(_value_of, items))
        case ast.Set(elts=items):
            return set(map(_value_of, items))
        case ast.Dict(keys=keys, values=items):
            return {_value_of(key): _value_of(one) for key, one in zip(keys, items, strict=True) if key}
        case ast.Call(func=callee, args=positional, keywords=named):
            by_name = ((one.arg or "", _value_of(one.value)) for one in named)
            return Call(ast.unparse(callee), (*enumerate(map(_value_of, positional)), *by_name))
    return Name(ast.unparse(node))
