"""For a migration that makes a column of plain text an `EncryptedField`."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db import connection, models


def replace_rows(model: type[models.Model], rows: Sequence[Mapping[str, Any]]) -> None:
    """After an UPDATE the table's file would still hold the plain text. TRUNCATE starts a new file."""
    with connection.cursor() as cursor:
        cursor.execute(f"TRUNCATE {connection.ops.quote_name(model._meta.db_table)}")
    model._default_manager.bulk_create(model(**row) for row in rows)


def stored_rows(model: type[models.Model], *columns: str) -> list[dict[str, Any]]:
    """Reads rows as they are in the table, since the model would try to decrypt them."""
    names = ", ".join(map(connection.ops.quote_name, columns))
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {names} FROM {connection.ops.quote_name(model._meta.db_table)}")
        return [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]
