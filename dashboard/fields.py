"""Columns for text that Postgres would refuse."""

from typing import Any

from django.db import models

from rankwise.records import encodable

VISIBLE_NUL = "\u2400"


def storable(text: str) -> str:
    return encodable(text.replace("\0", VISIBLE_NUL))


class AnyTextField(models.TextField):
    """Text for people to read, with NUL as its visible sign. Text that must stay exact is kept in a record's JSON."""

    def get_prep_value(self, value: Any) -> Any:
        return storable(value) if isinstance(value, str) else super().get_prep_value(value)
