"""Which repositories, images and verifiers a member's tasks may name, since a worker fetches what a task names.

A member may name the hosts that `origins` lists. Folders and ssh addresses, which a worker opens with its own
rights, are for admins. A private repository is for the person who gave its token, until that person shares it.
"""

from collections.abc import Collection, Sequence

from dashboard.accounts.models import User
from dashboard.tasksets import addresses
from dashboard.tasksets.models import PrivateRepository
from rankwise.errors import InputError
from rankwise.records import Task
from trainer.tasks.origins import ALLOWED_VARIABLE, address_of, registry_of, why_forbidden, why_image_forbidden


def check_tasks(tasks: Sequence[Task], person: User) -> None:
    if person.is_admin:
        return
    for task in tasks:
        if problem := _task_problem(task):
            raise InputError(f"Task {task.id} {problem}")
    check_privacy(repositories_of(tasks), person)


def check_repository(git: str, person: User) -> None:
    if not person.is_admin and (problem := _git_problem(git)):
        raise InputError(f"This {problem}")
    check_privacy([git], person)


def check_privacy(gits: Collection[str], person: User) -> None:
    """Asked again whenever a worker takes the tasks up, since they may have been stored before the token was."""
    if person.is_admin or not gits:
        return
    others = PrivateRepository.objects.filter(is_shared=False).exclude(owner=person).select_related("owner")
    for private in others:
        if any(addresses.may_lead_to(git, private.address) for git in gits):
            raise InputError(
                f"{private.address} is a private repository of {private.owner.username}, so {person.username} may not "
                "name it. Its owner or an admin can share it, under Task sets, Private repositories."
            )


def repositories_of(tasks: Sequence[Task]) -> set[str]:
    return {task.repo.git for task in tasks if task.repo and task.repo.git}


def _task_problem(task: Task) -> str:
    if task.verifier:
        return "has a verifier, which runs outside the sandbox. Only an admin may add it."
    if task.harbor:
        return "is a Harbor task, whose image and tools are built with a network. Only an admin may add it."
    if not task.repo:
        return ""
    # A worker uses an image of "localhost" that it has, and pulls none for a member.
    if (registry := registry_of(task.repo.image)) not in ("", "localhost") and why_image_forbidden(task.repo.image):
        return _closed(registry)
    return _git_problem(task.repo.git)


def _git_problem(git: str) -> str:
    if not why_forbidden(git):
        return ""
    if not (address := address_of(git)):
        return f"names the folder {git} on a worker. Only an admin may do that."
    if address.is_http:
        return _closed(address.site)
    return f"names {git}, which a worker would open with its own keys. Only an admin may do that. Use https."


def _closed(site: str) -> str:
    return f"names {site}, which is not open to members. Only an admin may do that, or add it to {ALLOWED_VARIABLE}."
