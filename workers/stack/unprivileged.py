"""PostgreSQL refuses to run as root, which is the usual user in GPU containers. This finds it another identity."""

import os
import pwd
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from workers.errors import ServiceError
from workers.stack.layout import Layout

NAMESPACE = ("bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--gid", "1000", "--die-with-parent")
ACCOUNTS = ("postgres", "nobody")


@dataclass(frozen=True)
class Identity:
    uid: int  # Who owns the files, seen from outside.
    prefix: tuple[str, ...] = ()  # What goes before a command to run it so.


def unprivileged_identity(layout: Layout, program: Path) -> Identity:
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
