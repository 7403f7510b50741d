"""A private PostgreSQL. It opens no port: whoever can enter its socket's folder is trusted, and only we can."""

import os
import pwd
import shutil
import signal
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg

from workers.child import Child
from workers.errors import ServiceError
from workers.stack.layout import Layout, make_private_folder, socket_folder
from workers.stack.programs import postgres_folder

NAMESPACE = ("bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--gid", "1000", "--die-with-parent")
ACCOUNTS = ("postgres", "nobody")
NAME = "rankwise"  # Of the database, and of its owner.
PORT = 5432  # Only a part of the socket's name.


@dataclass(frozen=True)
class Identity:
    uid: int  # Who owns the files, seen from outside.
    prefix: tuple[str, ...] = ()  # What goes before a command to run it so.


def unprivileged_identity(layout: Layout, program: Path) -> Identity:
    """PostgreSQL refuses to run as root, the usual user in GPU containers, so this finds it another identity."""
    if os.geteuid() != 0:
        return Identity(os.geteuid())
    owner = layout.cluster.stat().st_uid if layout.cluster.exists() else 0
    if owner == 0 and _succeeds(*NAMESPACE, program, "--version"):
        return Identity(0, NAMESPACE)

    accounts = {account.pw_name: account for account in pwd.getpwall() if owner in (0, account.pw_uid)}
    for account in (accounts[name] for name in ACCOUNTS if name in accounts):
        layout.root.chmod(layout.root.stat().st_mode | stat.S_IXOTH)  # To pass through; what lies inside is private.
        prefix = ("setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups")
        if _succeeds(*prefix, "test", "-x", layout.root, "-a", "-x", program):
            return Identity(account.pw_uid, prefix)
    raise ServiceError(
        f"PostgreSQL does not run as root, and neither a user namespace nor an unprivileged account can reach "
        f"{layout.root}. Set RANKWISE_HOME to a folder whose parents every account may enter, such as "
        f"/var/lib/rankwise; or run Rankwise as an ordinary user; or set DATABASE_URL."
    )


def _succeeds(*command: str | Path) -> bool:
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


class Server(Child):
    def __init__(self, layout: Layout, programs: Path, identity: Identity) -> None:
        self._cluster = layout.cluster
        options = ["-k", str(layout.sockets("postgres")), "-p", str(PORT), "-c", "listen_addresses="]
        command = [*identity.prefix, str(programs / "postgres"), "-D", str(layout.cluster), *options]
        super().__init__("PostgreSQL", command, layout.log("postgres"), environment=_environment(), cwd=Path("/"))

    def ask_to_stop(self) -> None:
        # SIGINT does not wait for clients to leave. It goes straight to the server, since bwrap passes nothing on.
        if self.status is None and (server := _running_server(self._cluster)):
            server.send_signal(signal.SIGINT)


def database_url(layout: Layout, database: str = NAME) -> str:
    return f"postgresql://{NAME}@{quote(str(layout.sockets('postgres')), safe='')}:{PORT}/{database}"


def fault(url: str) -> str:
    """Why the server does not answer. Empty when it does. Django's pool would wait, and report only its timeout."""
    try:
        psycopg.connect(url, connect_timeout=10).close()
    except psycopg.Error as error:
        return str(error).strip()
    return ""


@contextmanager
def running_postgres(layout: Layout) -> Iterator[Child]:
    """The caller makes sure that nobody else starts this cluster meanwhile."""
    programs = _programs_for(layout)
    identity = unprivileged_identity(layout, programs / "postgres")
    if not layout.cluster.exists():
        _create_cluster(layout, programs, identity)
    make_private_folder(layout.cluster, identity.uid)
    _clear_leftovers(layout)
    with socket_folder(layout.sockets("postgres"), identity.uid), Server(layout, programs, identity) as server:
        server.wait_until(lambda: not fault(database_url(layout, "postgres")), seconds=600)  # Recovery takes time.
        with psycopg.connect(database_url(layout, "postgres"), autocommit=True) as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [NAME]).fetchone():
                connection.execute(f"CREATE DATABASE {NAME}")
        yield server


def _programs_for(layout: Layout) -> Path:
    """A cluster opens only with the major version that made it."""
    version = layout.cluster / "PG_VERSION"
    major = int(version.read_text()) if version.exists() else None
    try:
        return postgres_folder(layout.tools, major)
    except ServiceError as error:
        if major:
            raise ServiceError(f"{layout.cluster} was made by PostgreSQL {major} and needs it. {error}") from None
        raise


def _create_cluster(layout: Layout, programs: Path, identity: Identity) -> None:
    draft = layout.cluster.with_suffix(".new")  # So that an interrupted start leaves no half-made cluster.
    shutil.rmtree(draft, ignore_errors=True)
    make_private_folder(draft, identity.uid)
    options = ["--username", NAME, "--auth", "trust", "--encoding", "UTF8", "--locale", "C.UTF-8"]
    command = [*identity.prefix, str(programs / "initdb"), *options, str(draft)]
    with Child("initdb", command, layout.log("postgres"), environment=_environment(), cwd=Path("/")) as initdb:
        if not initdb.wait(300) or initdb.status != 0:
            raise initdb.failure("could not create the database")
    draft.rename(layout.cluster)


def _clear_leftovers(layout: Layout) -> None:
    """After a crash, the lock files may name a process id that something else now has."""
    if server := _running_server(layout.cluster):
        with suppress(psutil.NoSuchProcess):
            server.send_signal(signal.SIGINT)
        if psutil.wait_procs([server], timeout=30)[1]:
            raise ServiceError(f"An earlier PostgreSQL (process {server.pid}) still uses {layout.cluster}. Stop it.")
    (layout.cluster / "postmaster.pid").unlink(missing_ok=True)
    (layout.sockets("postgres") / f".s.PGSQL.{PORT}.lock").unlink(missing_ok=True)


def _running_server(cluster: Path) -> psutil.Process | None:
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((cluster / "postmaster.pid").read_text().partition("\n")[0]))
        if process.name() == "postgres" and str(cluster) in process.cmdline():
            return process
    return None


def _environment() -> dict[str, str]:
    """The environment without the PG* variables and the locale that the user set up for other servers."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"}
