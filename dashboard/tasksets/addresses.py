"""A repository's address as a person types it: with credentials, or in another spelling."""

import re
from urllib.parse import unquote

from rankwise.errors import InputError
from trainer.tasks.origins import address_of, why_malformed

_CREDENTIALS = re.compile(r"(https?://)([^/]*)@(.*)", re.IGNORECASE | re.DOTALL)
_MAY_BE_SECRET = re.compile(r"(?<=://).*@|^(?![/~]|\w+://).*@|[?#].*", re.DOTALL)


def split_token(git: str) -> tuple[str, str]:
    """The address without what stands before its @, and that as "user:token" or a bare token. Raises InputError."""
    found = _CREDENTIALS.fullmatch(git)
    address, token = (found[1] + found[3], unquote(found[2]).removesuffix(":")) if found else (git, "")
    if reason := why_malformed(address):
        raise InputError(reason)
    return address, token


def shown(typed: str) -> str:
    """What a refused form may repeat of an address."""
    return typed if address_of(typed) else _MAY_BE_SECRET.sub("", typed)


def may_lead_to(git: str, address: str) -> bool:
    """Whether `git` holds the owner and name of the address, however it spells them."""
    return f"/{'/'.join(_parts(address)[-2:])}/" in f"/{'/'.join(_parts(git))}/"


def name_of(git: str) -> str:
    return next(reversed(_parts(git)), "")


def _parts(git: str) -> list[str]:
    parts = re.split("[/:]", unquote(re.sub(r"^\w+://[^/]*", "", git)).casefold())
    return [name for part in parts if (name := part.removesuffix(".git")) not in ("", ".")]
