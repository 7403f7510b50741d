from datetime import datetime

from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Router, Schema
from ninja.pagination import paginate
from pydantic import Field, SecretStr

from dashboard.accounts.gate import signed_in
from dashboard.pages.inputs import Posted
from dashboard.tasksets import making, tokens
from dashboard.tasksets.making import NewMaking
from dashboard.tasksets.models import CheckStatus, Making, MakingProgress, PrivateRepository
from trainer.records.making import MakingRequest

router = Router(tags=["task sets"])


class MakingOut(Schema):
    id: int
    name: str = Field(description="Of the set.")
    request: MakingRequest
    status: CheckStatus
    cause: str = Field(description="Why it failed.")
    progress: MakingProgress
    task_set_id: int | None = Field(description="Set once it has ended, if it made any task.")
    created_at: datetime
    ended_at: datetime | None


class PrivateRepositoryOut(Schema):
    id: int
    address: str
    owner: str = Field(validation_alias="owner.username")
    has_token: bool
    is_shared: bool = Field(description="Whether every member may name it.")


class PrivateRepositoryChange(Posted):
    token: SecretStr | None = Field(None, description="Replaces the stored one. An empty text removes it.")
    is_shared: bool | None = None


@router.post("task-sets/from-repository", response={201: MakingOut})
def make_tasks(request: HttpRequest, body: NewMaking) -> Making:
    """Queues the making of a task set from a `repository`."""
    return making.start(body, signed_in(request))


@router.get("task-sets/from-repository", response=list[MakingOut])
@paginate
def list_makings(request: HttpRequest) -> QuerySet[Making]:
    """Lists the makings of task sets, newest first."""
    return Making.objects.all()


@router.get("task-sets/from-repository/{int:making_id}", response=MakingOut)
def get_making(request: HttpRequest, making_id: int) -> Making:
    """Returns a making's progress, with the latest rejected candidates, and at its end the id of its set."""
    return get_object_or_404(Making, pk=making_id)


@router.post("task-sets/from-repository/{int:making_id}/stop", response=MakingOut)
def stop_making(request: HttpRequest, making_id: int) -> Making:
    """Asks for a stop. The tasks made so far become the set."""
    making.stop(get_object_or_404(Making, pk=making_id), signed_in(request))
    return Making.objects.get(pk=making_id)


@router.get("private-repositories", response=list[PrivateRepositoryOut])
@paginate
def list_private_repositories(request: HttpRequest) -> QuerySet[PrivateRepository]:
    """Lists the addresses for which a token was given. No route returns a token."""
    return PrivateRepository.objects.select_related("owner")


@router.patch("private-repositories/{int:repository_id}", response=PrivateRepositoryOut)
def change_private_repository(
    request: HttpRequest, repository_id: int, body: PrivateRepositoryChange
) -> PrivateRepository:
    """Replaces or removes its `token`, or shares it. Only its owner or an admin may."""
    private, person = get_object_or_404(PrivateRepository, pk=repository_id), signed_in(request)
    with transaction.atomic():
        if body.token is not None and (token := body.token.get_secret_value()):
            tokens.replace(private, token, person)
        elif body.token is not None:
            tokens.remove(private, person)
        if body.is_shared is not None:
            tokens.share(private, body.is_shared, person)
    return private
