"""Gives a call's arguments the types that its tool's schema asks for. In XML every value is text, and in JSON a model
may quote a number. A value that cannot be converted stays as it is, for the agent to refuse."""

import ast
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import JsonValue

from rankwise.records.base import encodable

_MAX_DEPTH = 64  # Deeper values become text, since every client must be able to send them back.
_MAX_SCHEMA_HOPS = 4
_TYPE_NAMES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}

Schema = Mapping[str, Any]


def typed_arguments(written: dict[str, Any] | str, schema: Schema) -> JsonValue:
    """An object, or else the text that the model wrote in place of one."""
    value = _parsed(written or "{}") if isinstance(written, str) else written
    return _typed(value, [schema], schema, 0) if isinstance(value, dict) else encodable(str(written))


def _typed(value: Any, schemas: list[Any], root: Schema, depth: int) -> JsonValue:
    choices = [choice for schema in schemas for choice in _choices(schema, root)]
    value = _converted(value, {name for choice in choices for name in _types(choice)})
    if isinstance(value, dict | list) and depth >= _MAX_DEPTH:
        return "..."
    if isinstance(value, dict):
        return {
            encodable(str(key)): _typed(item, [_property(choice, key) for choice in choices], root, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_typed(item, [choice.get("items") for choice in choices], root, depth + 1) for item in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return encodable(str(value))


def _converted(value: Any, types: set[str]) -> Any:
    if "null" in types and value in ("null", "None"):
        return None
    if not types or _fits(value, types):
        return value
    parsed = _parsed(value) if isinstance(value, str) else value
    if "integer" in types and isinstance(parsed, float) and parsed.is_integer():
        return int(parsed)
    if _fits(parsed, types):
        return parsed
    if "string" in types and value is not None:
        with suppress(TypeError, ValueError, RecursionError):
            return json.dumps(value, ensure_ascii=False)
    return value


def _fits(value: object, types: set[str]) -> bool:
    return _TYPE_NAMES.get(type(value)) in types or (type(value) is int and "number" in types)


def _parsed(text: str) -> Any:
    """As JSON, or as Python, in which some templates write values."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError):
        return json.loads(json.dumps(ast.literal_eval(text.strip())))
    return text


def _choices(schema: Any, root: Schema, hops: int = 0) -> Iterator[Schema]:
    """The schema, and those that it refers to. It comes from the agent, so any part of it may be malformed."""
    if not isinstance(schema, Mapping) or hops > _MAX_SCHEMA_HOPS:
        return
    yield schema
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, Mapping) else None
        yield from _choices(target, root, hops + 1)
    for keyword in ("anyOf", "oneOf", "allOf"):
        for choice in _listed(schema.get(keyword)):
            yield from _choices(choice, root, hops + 1)


def _types(schema: Schema) -> list[str]:
    examples = [*_listed(schema.get("enum")), *_listed(schema.get("const"))]
    named = [name for name in _listed(schema.get("type")) if isinstance(name, str)]
    return named or [_TYPE_NAMES[type(example)] for example in examples]


def _property(schema: Schema, key: str) -> Any:
    properties = schema.get("properties")
    return (properties.get(key) if isinstance(properties, Mapping) else None) or schema.get("additionalProperties")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
