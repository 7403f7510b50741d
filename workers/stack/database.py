"""Gets the database ready for a command: the one in DATABASE_URL, or else the data folder's own."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from dashboard.accounts.access import ensure_first_admin
from workers.child import Child
from workers.errors import ServiceError
from workers.stack import postgres
from workers.stack.instance import running_instance
from workers.stack.layout import Layout
from workers.stack.programs import provide_bubblewrap


@contextmanager
def open_database(layout: Layout, *, lasting: bool = False) -> Iterator[Child | None]:
    """Starts it if need be, migrates it and makes the first admin. Yields the server, if this call started one.

    Others may use a lasting server. They wait for any other, which would stop while they use it.
    """
    with FileLock(layout.lock("database")) as lock, ExitStack() as stack:
        server = None
        url = os.environ["DATABASE_URL"]
        if url == postgres.database_url(layout) and (lasting or not _served_by_up(layout)):
            if os.geteuid() == 0:
                provide_bubblewrap(layout.tools)
            server = stack.enter_context(postgres.running_postgres(layout))
        require_database()
        stack.callback(disconnect)
        _migrate()
        ensure_first_admin()
        if lasting:
            lock.release()
        yield server


def require_database() -> None:
    if fault := postgres.fault(os.environ["DATABASE_URL"]):
        raise ServiceError(f"The database does not answer. Start `rankwise up`, or check DATABASE_URL.\n{fault}")


def disconnect() -> None:
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]


def _served_by_up(layout: Layout) -> bool:
    return running_instance(layout) is not None and not postgres.fault(postgres.database_url(layout))


def _migrate() -> None:
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        call_command("migrate", interactive=False, skip_checks=True, verbosity=0)
