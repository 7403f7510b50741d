"""PostgreSQL's outages and locks, and its quickest ways to store long texts."""

from collections.abc import Iterable
from typing import TypeVar

from django.db import InterfaceError, OperationalError, connection, models

M = TypeVar("M", bound=models.Model)

OUTAGES = (InterfaceError, OperationalError)  # What a database that does not answer raises.


def lock_name(name: str) -> None:
    """Waits for the lock with this name, and holds it until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])


def compress_quickly() -> None:
    """Until the transaction ends, long values are packed with LZ4 where the server has it. Its default is slow."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT set_config(name, 'lz4', true) FROM pg_settings "
            "WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
        )


def reserve_ids(model: type[models.Model], count: int) -> list[int]:
    with connection.cursor() as cursor:
        query = "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)"
        return [pk for (pk,) in cursor.execute(query, [model._meta.db_table, count])]


def copy_in(model: type[M], rows: Iterable[M], with_ids: bool = False) -> None:
    """Inserts by binary COPY: no text is escaped or parsed, and the server stores a row while the next is made.

    Making the rows must send no query. Without `with_ids`, the server numbers them and does not tell.
    """
    fields = [field for field in model._meta.concrete_fields if with_ids or not field.primary_key]
    columns = ", ".join(connection.ops.quote_name(str(field.column)) for field in fields)
    with (
        connection.cursor() as cursor,
        connection.wrap_database_errors,
        cursor.copy(f"COPY {model._meta.db_table} ({columns}) FROM STDIN (FORMAT BINARY)") as copy,
    ):
        copy.set_types([field.db_type(connection) for field in fields])
        for row in rows:
            copy.write_row([field.get_prep_value(getattr(row, field.attname)) for field in fields])
