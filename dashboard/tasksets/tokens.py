"""Keeps the tokens of private repositories. A token leaves the database only for a worker that clones its address."""

import re
from collections.abc import Collection, Sequence

from dashboard.accounts.gate import ForbiddenError
from dashboard.accounts.models import User
from dashboard.activity.log import record
from dashboard.encryption.fields import Unreadable
from dashboard.tasksets import addresses, privileges
from dashboard.tasksets.models import PrivateRepository
from rankwise.errors import ConfigError, InputError
from rankwise.records import Task
from trainer.tasks.origins import address_of

MAX_LENGTH = 4000


def keep(git: str, token: str, person: User) -> None:
    """The first person to give a token owns the repository here. Raises InputError."""
    if not ((address := address_of(git)) and address.is_http):
        raise InputError("A token goes only with an address that begins with https:// or http://.")
    private = PrivateRepository.objects.get_or_create(address=str(address), defaults={"owner": person})[0]
    if private.owner != person:  # Or its owner would read the repository with this person's token.
        raise InputError(
            f"{private.owner.username} keeps the token of {address}. Leave the token out, "
            "or have it replaced under Task sets, Private repositories."
        )
    replace(private, token, person)


def replace(private: PrivateRepository, token: str, person: User) -> None:
    _check_keeper(private, person)
    if not re.fullmatch(rf"[!-~]{{1,{MAX_LENGTH}}}", token := token.strip()):
        raise InputError(f"A token has 1 to {MAX_LENGTH:,} plain characters, and no spaces.")
    private.token = token
    private.save(update_fields=["token", "updated_at"])
    record(person, "stored a token for", private.address)


def remove(private: PrivateRepository, person: User) -> None:
    """The repository stays private, since workers may still hold clones of it."""
    _check_keeper(private, person)
    private.token = ""
    private.save(update_fields=["token", "updated_at"])
    record(person, "removed the token of", private.address)


def share(private: PrivateRepository, is_shared: bool, person: User) -> None:
    _check_keeper(private, person)
    private.is_shared = is_shared
    private.save(update_fields=["is_shared"])
    record(person, "shared the repository" if is_shared else "stopped sharing the repository", private.address)


def taken_out(tasks: Sequence[Task]) -> tuple[tuple[Task, ...], dict[str, str]]:
    """The tasks with no credentials in their addresses, and those credentials by address."""
    cleaned, found = list(tasks), {}
    for index, task in enumerate(tasks):
        if not task.repo:
            continue
        try:
            address, token = addresses.split_token(task.repo.git)
        except InputError as error:
            raise InputError(f"Task {task.id}: {error}") from None
        if address != task.repo.git:
            cleaned[index] = task.model_copy(update={"repo": task.repo.model_copy(update={"git": address})})
        if token:
            found[address] = token
    return tuple(cleaned), found


def for_repositories(gits: Collection[str], person: User) -> dict[str, str]:
    """Tokens by address, for what this person named. Raises if the person may not name it, or a token is unreadable."""
    privileges.check_privacy(gits, person)
    found = {}
    for private in PrivateRepository.objects.all() if gits else ():
        if private.has_token and any(addresses.may_lead_to(git, private.address) for git in gits):
            if isinstance(private.token, Unreadable):
                raise ConfigError(private.unreadable)
            found[private.address] = private.token
    return found


def _check_keeper(private: PrivateRepository, person: User) -> None:
    if private.owner != person and not person.is_admin:
        raise ForbiddenError(f"Only {private.owner.username} or an admin may change this.")
