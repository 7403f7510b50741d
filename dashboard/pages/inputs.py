"""Reads what a page sends: its forms, by the same models as the API, and the ids and page number in its address."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from django.contrib import messages
from django.core.paginator import Page, Paginator
from django.http import HttpRequest, QueryDict
from pydantic import BaseModel, ValidationError

from rankwise.errors import InputError
from rankwise.validation import Closed, shortened

Model = TypeVar("Model", bound=BaseModel)
Row = TypeVar("Row")


class Posted(Closed):
    """The body of a request."""


@contextmanager
def showing_refusal(request: HttpRequest) -> Iterator[None]:
    """An InputError ends the block, and the next page shows its message."""
    try:
        yield
    except InputError as error:
        messages.error(request, str(error))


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


if TYPE_CHECKING:
    from django.core.paginator import _SupportsPagination


def page_of(request: HttpRequest, rows: "_SupportsPagination[Row]", size: int) -> "Page[Row]":
    """The page that the address asks for, or the nearest one."""
    return Paginator(rows, size).get_page(request.GET.get("page"))
