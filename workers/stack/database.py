"""Gets the database ready for a command: the one in DATABASE_URL, or else the data folder's own."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from filelock import FileLock

from dashboard.accounts.access import ensure_first_admin
from workers.child import Child
from workers.errors import ServiceError
from workers.stack import postgres
from workers.stack.instance import running_instance
from workers.stack.layout import Layout
from workers.stack.programs import provide_bubblewrap
from workers.stack.stored_secrets import name_key


@contextmanager
def open_database(layout: Layout, *, lasting: bool = False, prepare: bool = True) -> Iterator[Child | None]:
    """Starts it if need be. Preparing migrates it and makes the first admin. Yields the server, if this started one.

    Only `up` may ask for a lasting server, which replaces any that runs. Other commands use that one, and wait for
    any other, which would stop while they use it.
    """
    with FileLock(layout.lock("database")) as lock, ExitStack() as stack:
        server = None
        if is_own(layout) and (lasting or not _served_by_up(layout)):
            if os.geteuid() == 0:
                provide_bubblewrap(layout.tools)
            server = stack.enter_context(postgres.running_postgres(layout))
        require_database()
        stack.callback(disconnect)
        if prepare:
            if lasting:
                migrate()
            else:
                _migrate_without_up(layout)
            ensure_first_admin()
        if lasting or not server:  # A long backup or import must not keep `up` from starting its server again.
            lock.release()
        yield server


def _migrate_without_up(layout: Layout) -> None:
    """Migrating encrypts secrets under this process's key. So another server's database is left to its own `up`."""
    if not is_own(layout) and MigrationRecorder(connection).applied_migrations():
        require_same_schema()
    elif _unapplied():
        migrate()
        if notice := name_key(layout):
            print(notice, file=sys.stderr)


def require_database() -> None:
    if fault := postgres.fault(os.environ["DATABASE_URL"]):
        raise ServiceError(f"The database does not answer. Start `rankwise up`, or check DATABASE_URL.\n{fault}")


def is_own(layout: Layout) -> bool:
    return os.environ["DATABASE_URL"] == postgres.database_url(layout)


def disconnect() -> None:
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]


def _served_by_up(layout: Layout) -> bool:
    return running_instance(layout) is not None and not postgres.fault(postgres.database_url(layout))


def require_same_schema() -> None:
    if _unapplied():
        raise ServiceError(
            "The database is older than this Rankwise. Start the same version's `rankwise up` on the server first."
        )


def migrate() -> None:
    if _unapplied():
        call_command("migrate", interactive=False, skip_checks=True, verbosity=0)


def _unapplied() -> bool:
    executor = MigrationExecutor(connection)
    refuse_unknown(executor.loader.applied_migrations, "The database")
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def refuse_unknown(migrations: Iterable[tuple[str, str]], what: str) -> None:
    if unknown := sorted(set(migrations) - set(MigrationLoader(None).disk_migrations)):
        raise ServiceError(f"{what} is from a newer Rankwise: it has {'.'.join(unknown[0])}. Install that version.")
