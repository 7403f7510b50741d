"""Keeps what is said of bad input short, and the memory that it takes small, however much of the input is bad."""

from itertools import islice
from typing import Any

from pydantic import BaseModel, GetCoreSchemaHandler, model_validator
from pydantic_core import CoreSchema, core_schema

MAX_PROBLEMS = 20
MAX_NAME_CHARS = 200

_COLLECTIONS = ["list", "tuple", "set", "frozenset"]
if "fail_fast" in core_schema.DictSchema.__annotations__:  # The light package also runs with a pydantic that lacks it.
    _COLLECTIONS.append("dict")


def _fail_fast(schema: object) -> None:
    if isinstance(schema, dict):
        if schema.get("type") in _COLLECTIONS:
            schema["fail_fast"] = True
        inner = [part for key, part in schema.items() if key not in ("default", "metadata", "serialization")]
    else:
        inner = list(schema) if isinstance(schema, list | tuple) else []
    for part in inner:
        _fail_fast(part)


class FailsFast(BaseModel):
    """Of each list and mapping, only the first bad item is reported. Pydantic would keep an error for every one."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        _fail_fast(handler.resolve_ref_schema(schema := handler(source)))
        return schema


class Closed(FailsFast):
    """A misspelt key is refused, or its default would apply unseen. Of many such keys, the first few are named."""

    model_config = {"extra": "forbid"}

    @model_validator(mode="before")
    @classmethod
    def _few_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict) or len(values) <= MAX_PROBLEMS:
            return values
        return dict(islice(values.items(), len(cls.model_fields) + MAX_PROBLEMS)) | {
            name: values[name] for name in cls.model_fields if name in values
        }


def shortened(message: str, most: int = MAX_NAME_CHARS) -> str:
    """A message may quote input of any length. Its start names the thing and its end the fix, so the middle goes."""
    return message if len(message) <= most else f"{message[: most // 2]} … {message[-(most // 2) :]}"
