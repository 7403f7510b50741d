"""A private Valkey or Redis. It keeps nothing on disk: PostgreSQL knows every job, and the sweep sends them again."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import redis

from workers.child import Child
from workers.stack.layout import Layout, make_private_folder
from workers.stack.programs import valkey_server

SOCKET_NAME = "valkey.sock"


def redis_url(layout: Layout) -> str:
    return f"unix://{layout.sockets('valkey') / SOCKET_NAME}"


def answers(url: str) -> bool:
    try:
        with redis.Redis.from_url(url, socket_connect_timeout=5, retry=None) as client:
            return bool(client.ping())
    except redis.RedisError:
        return False


@contextmanager
def running_valkey(layout: Layout) -> Iterator[Child]:
    folder = layout.sockets("valkey")
    make_private_folder(folder, os.geteuid())
    options = ["--port", "0", "--unixsocket", str(folder / SOCKET_NAME), "--unixsocketperm", "600", "--save", ""]
    with Child("Valkey", [valkey_server(layout.tools), *options], layout.log("valkey"), cwd=folder) as server:
        server.wait_until(lambda: answers(redis_url(layout)))
        yield server
    shutil.rmtree(folder, ignore_errors=True)
