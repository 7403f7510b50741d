"""People, workers and the record of who did what."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Query, Router, Schema
from ninja.pagination import paginate
from pydantic import Field

from dashboard.accounts.gate import signed_in
from dashboard.accounts.models import Role, User
from dashboard.activity.log import Filter
from dashboard.activity.models import Action
from dashboard.fleet import workers
from dashboard.pages.inputs import Posted
from dashboard.runs.models import Pulse, Worker
from dashboard.team import people
from trainer.run.hardware import Machine

router = Router(tags=["team"])


class PersonOut(Schema):
    id: int
    username: str
    role: Role
    is_active: bool
    last_login: datetime | None


class ActionOut(Schema):
    id: int
    person: str = Field(validation_alias="person.username")
    verb: str
    subject: str
    run_id: int | None
    time: datetime


class WorkerOut(Schema):
    id: int
    name: str
    is_online: bool
    draining: bool
    seen_at: datetime
    machine: Machine
    pulse: Pulse


class Draining(Posted):
    draining: bool = Field(description="A draining worker finishes its runs, and takes no new ones.")


@router.get("people", response=list[PersonOut])
@paginate
def list_people(request: HttpRequest) -> QuerySet[User]:
    """Lists everyone, including those who were removed."""
    return User.objects.order_by("pk")


@router.patch("people/{int:person_id}", response=PersonOut)
def change_person(request: HttpRequest, person_id: int, changes: people.PersonChange) -> User:
    """Changes a person's role, removes them or brings them back."""
    people.change(person := get_object_or_404(User, pk=person_id), changes, signed_in(request))
    return person


@router.get("activity", response=list[ActionOut])
@paginate
def list_activity(request: HttpRequest, wanted: Query[Filter]) -> QuerySet[Action]:
    """Lists who did what, newest first."""
    return wanted.actions()


@router.get("workers", response=list[WorkerOut])
@paginate
def list_workers(request: HttpRequest) -> QuerySet[Worker]:
    """Lists the workers, with what each one's `machine` has and, in `pulse`, how much of it is free."""
    return Worker.objects.all()


@router.patch("workers/{int:worker_id}", response=WorkerOut)
def change_worker(request: HttpRequest, worker_id: int, change: Draining) -> Worker:
    """Drains or reopens a worker."""
    workers.drain(worker := get_object_or_404(Worker, pk=worker_id), change.draining, signed_in(request))
    return worker


@router.delete("workers/{int:worker_id}", response={204: None})
def forget_worker(request: HttpRequest, worker_id: int) -> None:
    """Forgets an offline worker that is gone for good. Runs that wait for its files fail."""
    workers.forget(get_object_or_404(Worker, pk=worker_id), signed_in(request))
