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
from trainer.tasks.origins import why_forbidden, why_image_forbidden


def check_tasks(tasks: Sequence[Task], person: User) -> None:
    if person.is_admin:
        return
    for task in tasks:
        if reason := _why_task_forbidden(task):
            raise InputError(f"Task {task.id}: {reason}")
    check_privacy(repositories_of(tasks), person)


def check_repository(git: str, person: User) -> None:
    if not person.is_admin and (reason := why_forbidden(git)):
        raise InputError(reason)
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


def _why_task_forbidden(task: Task) -> str:
    if task.verifier:
        return "Its verifier runs outside the sandbox. Only an admin may add it."
    if task.harbor:
        return "A Harbor task's image and tools are built with a network. Only an admin may add it."
    return (why_image_forbidden(task.repo.image) or why_forbidden(task.repo.git)) if task.repo else ""
