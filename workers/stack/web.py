"""The web server, and the address that it listens on."""

import errno
import os
import socket
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

import psutil

from workers.child import Child
from workers.errors import ServiceError
from workers.stack.layout import Layout

LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    port: int = 8000

    @property
    def local_host(self) -> str:
        """Where a browser on this machine finds it."""
        return LOOPBACK_OF_WILDCARD.get(self.host, self.host)

    @property
    def url(self) -> str:
        return f"http://{_bracketed(self.local_host)}:{self.port}"

    def checked(self) -> Self:
        """The same address, known to be free, with a real port in place of 0."""
        if not 0 <= self.port <= 65535:
            raise ServiceError(f"--port {self.port}: a port is a number from 0 to 65535.")
        try:
            with socket.socket(socket.AF_INET6 if ":" in self.host else socket.AF_INET) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((self.host, self.port))
                return replace(self, port=probe.getsockname()[1])
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise ServiceError(f"Port {self.port} is already in use. Choose another with --port.") from None
            raise ServiceError(
                f"Cannot listen on {self.host}, port {self.port}: {error.strerror}. Choose another --host or --port."
            ) from None

    def answers(self) -> bool:
        try:
            with closing(HTTPConnection(self.local_host, self.port, timeout=30)) as connection:
                connection.request("GET", "/")
                connection.getresponse().read()
        except (OSError, HTTPException):
            return False
        return True

    def allowed_hosts(self) -> list[str]:
        names = ["localhost", "127.0.0.1", "::1", self.host]
        if self.host in LOOPBACK_OF_WILDCARD:
            interfaces = (entry for entries in psutil.net_if_addrs().values() for entry in entries)
            names += [entry.address for entry in interfaces if entry.family in (socket.AF_INET, socket.AF_INET6)]
            names.append(socket.gethostname())
        return [_bracketed(name) for name in dict.fromkeys(names)]


def start_web_server(layout: Layout, address: Address) -> Child:
    hosts = [*address.allowed_hosts(), os.environ.get("RANKWISE_ALLOWED_HOSTS", "")]
    command = [
        *(sys.executable, "-m", "uvicorn", "dashboard.asgi:application"),
        *("--app-dir", str(Path(__file__).parents[2])),  # Not the user's folder, which may have a trainer.py.
        *("--host", address.host, "--port", str(address.port), "--workers", "1"),
        *("--lifespan", "off", "--timeout-graceful-shutdown", "2"),
        *("--http", "dashboard.server.header_limit:HeaderLimit"),
        *("--ws-max-size", "65536"),  # A socket's client only listens.
        *("--ws-per-message-deflate", "false"),  # It would compress one message anew for every socket.
        *("--log-level", "warning"),  # Requests stay out of the log, since a sign-in link is a secret.
    ]
    environment = {**os.environ, "RANKWISE_ALLOWED_HOSTS": ",".join(filter(None, hosts))}
    return Child("The web server", command, layout.log("web"), environment=environment)


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
