"""One `up` for each data folder. While it runs, a file tells other commands its address and its services."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rankwise.records import Record
from workers.errors import ServiceError
from workers.stack.layout import Layout, write_private_file

SECRETS = ("DATABASE_URL", "REDIS_URL", "RANKWISE_SECRET_KEY")


class Instance(Record):
    pid: int
    url: str
    environment: dict[str, str]


@contextmanager
def only_instance(layout: Layout) -> Iterator[Callable[[str], None]]:
    """Yields a function that publishes the instance's URL."""

    def publish(url: str) -> None:
        instance = Instance(pid=os.getpid(), url=url, environment={name: os.environ[name] for name in SECRETS})
        write_private_file(_record(layout), instance.model_dump_json())

    lock = FileLock(layout.lock("up"))
    try:
        lock.acquire(timeout=0.5)  # `running_instance` holds it for a moment.
    except Timeout:
        other = running_instance(layout)
        where = f" at {other.url} (process {other.pid})" if other else ""
        raise ServiceError(
            f"Rankwise is already running{where} with the data folder {layout.root}. "
            "`rankwise sign_in` prints a link to it. For a separate one, set RANKWISE_HOME to another folder."
        ) from None
    try:
        _record(layout).unlink(missing_ok=True)
        yield publish
    finally:
        _record(layout).unlink(missing_ok=True)
        lock.release()


def running_instance(layout: Layout) -> Instance | None:
    """The lock says whether one runs, since a killed `up` leaves its file behind."""
    with suppress(Timeout), FileLock(layout.lock("up"), blocking=False):
        return None
    try:
        return Instance.model_validate_json(_record(layout).read_bytes())
    except FileNotFoundError:
        return None


def _record(layout: Layout) -> Path:
    return layout.root / "up.json"
