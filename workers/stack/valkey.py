"""The broker: the one in REDIS_URL, or a private Valkey, which keeps nothing on disk as PostgreSQL knows every job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from dashboard.queue import broker_fault
from workers.child import Child
from workers.errors import ServiceError
from workers.stack.layout import Layout, socket_folder
from workers.stack.programs import valkey_server

SOCKET_NAME = "valkey.sock"


def redis_url(layout: Layout) -> str:
    return f"unix://{layout.sockets('valkey') / SOCKET_NAME}"


@contextmanager
def running_valkey(layout: Layout) -> Iterator[Child]:
    folder = layout.sockets("valkey")
    options = ["--port", "0", "--unixsocket", str(folder / SOCKET_NAME), "--unixsocketperm", "600", "--save", ""]
    command = [str(valkey_server(layout.tools)), *options]
    with socket_folder(folder, os.geteuid()), Child("Valkey", command, layout.log("valkey"), cwd=folder) as server:
        server.wait_until(lambda: not broker_fault(redis_url(layout)))
        yield server


@contextmanager
def open_broker(layout: Layout) -> Iterator[Child | None]:
    """Yields the server, if this call started one."""
    if os.environ["REDIS_URL"] == redis_url(layout):
        with running_valkey(layout) as server:
            yield server
    else:
        require_broker()
        yield None


def require_broker() -> None:
    if fault := broker_fault(os.environ["REDIS_URL"]):
        raise ServiceError(f"The broker does not answer. Start `rankwise up`, or check REDIS_URL.\n{fault}")
