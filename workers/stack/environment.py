"""Fills in the environment that Django's settings read. It runs before Django starts, and children inherit it."""

import os
import secrets

from filelock import FileLock

from workers.errors import ServiceError
from workers.stack.instance import SECRETS, running_instance
from workers.stack.layout import Layout, write_private_file
from workers.stack.postgres import database_url
from workers.stack.valkey import redis_url

SCHEMES = {"DATABASE_URL": ("postgresql://", "postgres://"), "REDIS_URL": ("redis://", "rediss://", "unix://")}


def complete_environment(layout: Layout) -> None:
    """What the user set comes first, then what a running `up` uses, then the data folder's own services and key."""
    layout.create()
    own = {"DATABASE_URL": database_url(layout), "REDIS_URL": redis_url(layout), "RANKWISE_SECRET_KEY": _key(layout)}
    instance = running_instance(layout)
    for name in SECRETS:
        os.environ[name] = os.environ.get(name) or (instance.environment if instance else own)[name]
    for name, schemes in SCHEMES.items():
        if not os.environ[name].startswith(schemes):
            raise ServiceError(f"{name} must start with {' or '.join(schemes)}. Unset it to use the built-in server.")


def _key(layout: Layout) -> str:
    path = layout.root / "secret_key"
    with FileLock(layout.lock("secret_key")):
        if not path.exists():
            write_private_file(path, secrets.token_urlsafe(50))
    return path.read_text().strip()
