"""Writes a value as Python source, which is the only form in which it leaves the sandbox."""

import math
import sys

MAX_CHARS = 2000
_MAX_ITEMS, _MAX_DEPTH = 200, 8
_REPR_IS_SOURCE = {
    "datetime": "import datetime",
    "decimal": "from decimal import Decimal",
    "fractions": "from fractions import Fraction",
}


class NoSourceError(Exception):
    """The value is too large, or no source would make it again."""


class SourceWriter:
    """`imports` gathers the statements that the written source needs."""

    def __init__(self, names: "dict[int, str]", is_result: bool = False) -> None:
        """`names` are the variables that hold objects, by id. Of a result, only a container's contents matter."""
        self.imports: set[str] = set()
        self._names, self._is_result = names, is_result

    def write(self, value: object, depth: int = 0) -> str:
        if depth > _MAX_DEPTH or len(source := self._names.get(id(value)) or self._write(value, depth + 1)) > MAX_CHARS:
            raise NoSourceError
        return source

    def name(self, kind: type) -> str:
        """The name of a class. Its import is added to `imports`."""
        if "<" in kind.__qualname__ or kind.__module__ not in sys.modules:
            raise NoSourceError
        self.imports.add(f"from {kind.__module__} import {kind.__qualname__.partition('.')[0]}")
        return kind.__qualname__

    def _write(self, value: object, depth: int) -> str:
        kind = type(value)
        if isinstance(value, float) and (kind is float or self._is_result):
            return float.__repr__(value) if math.isfinite(value) else f"float('{value}')"
        if value is None or kind in (bool, int, str, bytes, range):
            return repr(value)
        if kind.__module__ in _REPR_IS_SOURCE:
            self.imports.add(_REPR_IS_SOURCE[kind.__module__])
            return repr(value)
        if hasattr(kind, "_member_names_"):
            return f"{self.name(kind)}[{getattr(value, 'name', '')!r}]"
        if fields := getattr(kind, "_fields", None) or _dataclass_fields(kind):
            arguments = (f"{field}={self.write(getattr(value, field), depth)}" for field in fields)
            return f"{self.name(kind)}({', '.join(arguments)})"
        return self._container(value, depth)

    def _container(self, value: object, depth: int) -> str:
        kind = type(value)
        is_plain = kind.__module__ == "builtins" or (self._is_result and kind.__module__ == "collections")
        if not (is_plain and isinstance(value, (list, tuple, dict, set, frozenset))) or len(value) > _MAX_ITEMS:
            raise NoSourceError
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.write(key, depth)}: {self.write(value[key], depth)}" for key in value) + "}"
        items = [self.write(item, depth) for item in value]
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        if isinstance(value, tuple):
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        return "{" + ", ".join(sorted(items)) + "}" if items else "set()"


def _dataclass_fields(kind: type) -> "list[str]":
    return [name for name, field in getattr(kind, "__dataclass_fields__", {}).items() if field.init]
