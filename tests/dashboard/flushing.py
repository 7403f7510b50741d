"""Empties the database quickly after a test that no transaction wraps."""

from collections.abc import Iterator

import pytest
from django.core.management.commands import flush
from django.db import connection, transaction

FILLED_BY_MIGRATING = {"auth_permission", "django_content_type"}


def delete_rows(*_: object, **__: object) -> None:
    tables = set(connection.introspection.django_table_names()) - FILLED_BY_MIGRATING
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(";".join(f"DELETE FROM {table}" for table in sorted(tables)))


@pytest.fixture(scope="session", autouse=True)
def quick_flush() -> Iterator[None]:
    """Django's own flush makes a new file for every table and index, and then makes every permission again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flush.Command, "handle", delete_rows)
        yield
