"""PostgreSQL's outages and locks."""

from django.db import InterfaceError, OperationalError, connection

OUTAGES = (InterfaceError, OperationalError)  # What a database that does not answer raises.


def lock_name(name: str) -> None:
    """Waits for the lock with this name, and holds it until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])
