"""Reads what a page sends, by the same models as the API."""

from collections.abc import Mapping
from typing import TypeVar

from django.http import QueryDict
from pydantic import BaseModel, ValidationError

from rankwise.errors import InputError
from rankwise.validation import Closed, shortened

Model = TypeVar("Model", bound=BaseModel)


class Posted(Closed):
    """The body of a request."""


def id_of(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 19 else None


def parse_form(model: type[Model], data: QueryDict) -> Model:
    """A field left empty keeps its default, and fields that the model lacks are passed over."""
    given = {
        name: data.getlist(name) if isinstance(field.default, tuple) else data[name]
        for name, field in model.model_fields.items()
        if data.get(name)
    }
    return parse(model, given)


def parse(model: type[Model], values: Mapping[str, object]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        field = model.model_fields.get(name := str(first["loc"][0]))
        label = (field and field.title) or shortened(name).replace("_", " ").capitalize()
        if first["type"] in ("float_parsing", "finite_number"):
            raise InputError(f"{label} must be a number such as 0.5, with a point before its decimals.") from None
        raise InputError(f"{label}: {first['msg']}.") from None
