from datetime import datetime

from django.db.models import QuerySet
from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Router, Schema, Status
from ninja.errors import HttpError
from ninja.pagination import paginate
from pydantic import BaseModel, Field

from dashboard.accounts.gate import signed_in
from dashboard.pages.inputs import Posted
from dashboard.review import annotations, blindness, queues, rankings
from dashboard.review.agreement import Agreement, agreement
from dashboard.review.models import Annotation, Label, Queue, Ranking, Sight
from dashboard.rollouts.models import Group
from dashboard.runs.models import Run
from rankwise.records import Message, Turn

router = Router(tags=["review"])


class LabelOut(Schema):
    id: int
    name: str
    description: str
    retired: bool


class AnnotationOut(Schema):
    id: int
    group_id: int
    rollout_id: int | None
    turn: int | None
    path: str
    line: int | None
    side: str
    label: str | None = Field(None, validation_alias="label.name")
    text: str
    author: str = Field(validation_alias="author.username")
    created_at: datetime
    url: str = Field(validation_alias="get_absolute_url")


class NewRanking(Posted):
    order: list[list[int]] = Field(description="Ties of the passers' ids, best first.")


class RankingOut(Schema):
    id: int
    group_id: int
    order: list[list[int]]
    author: str = Field(validation_alias="author.username")
    updated_at: datetime
    blind: bool
    sight: Sight


class Candidate(BaseModel):
    rollout_ids: list[int] = Field(description="Those that wrote and did exactly this.")
    patch: str
    prompt: tuple[Message, ...]
    transcript: tuple[Turn, ...]


class Candidates(BaseModel):
    task: str
    statement: str
    sight: Sight = Field(description="What a ranking that you sent now would be.")
    candidates: list[Candidate]


class QueueOut(Schema):
    id: int
    run_id: int
    kind: str
    opinions: int
    group_ids: list[int]
    given: int

    @staticmethod
    def resolve_given(queue: Queue) -> int:
        return queues.progress(queue)[0]


class Taken(BaseModel):
    group_id: int | None


@router.get("labels", response=list[LabelOut])
@paginate
def list_labels(request: HttpRequest) -> QuerySet[Label]:
    return Label.objects.all()


@router.post("labels", response={201: LabelOut})
def add_label(request: HttpRequest, new: annotations.NewLabel) -> Status[Label]:
    return Status(201, annotations.add_label(new))


@router.delete("labels/{int:label_id}", response={204: None})
def retire_label(request: HttpRequest, label_id: int) -> Status[None]:
    """It stays on what it was given to."""
    Label.objects.filter(pk=get_object_or_404(Label, pk=label_id).pk).update(retired=True)
    return Status(204, None)


@router.get("runs/{int:run_id}/annotations", response=list[AnnotationOut])
@paginate
def list_run_annotations(request: HttpRequest, run_id: int) -> QuerySet[Annotation]:
    return Annotation.objects.filter(group__run=get_object_or_404(Run, pk=run_id)).with_context()


@router.get("groups/{int:group_id}/annotations", response=list[AnnotationOut])
@paginate
def list_annotations(request: HttpRequest, group_id: int) -> QuerySet[Annotation]:
    return Annotation.objects.filter(group=get_object_or_404(Group, pk=group_id)).with_context()


@router.post("groups/{int:group_id}/annotations", response={201: AnnotationOut})
def annotate(request: HttpRequest, group_id: int, new: annotations.NewAnnotation) -> Status[Annotation]:
    return Status(201, annotations.annotate(get_object_or_404(Group, pk=group_id), new, signed_in(request)))


@router.delete("annotations/{int:annotation_id}", response={204: None})
def delete_annotation(request: HttpRequest, annotation_id: int) -> Status[None]:
    annotation = get_object_or_404(Annotation, pk=annotation_id)
    if annotation.author != signed_in(request):
        raise HttpError(403, "Only its author can delete an annotation.")
    annotation.delete()
    return Status(204, None)


@router.get("groups/{int:group_id}/candidates", response=Candidates)
def get_candidates(request: HttpRequest, group_id: int) -> Candidates:
    """The passers, shuffled and without the verdict. Reading them leaves your ranking blind."""
    group, person = get_object_or_404(Group, pk=group_id), signed_in(request)
    shown = [
        Candidate(rollout_ids=[row.pk for row in alike], patch=one.patch, prompt=one.prompt, transcript=one.turns)
        for alike in rankings.candidates(group, person)
        for one in [alike[0].record]
    ]
    sight = blindness.next_sight(group, person)
    return Candidates(task=group.task, statement=group.statement, sight=sight, candidates=shown)


@router.get("groups/{int:group_id}/rankings", response=list[RankingOut])
@paginate
def list_rankings(request: HttpRequest, group_id: int) -> QuerySet[Ranking]:
    """Oldest first. A person who has ranked again may have two."""
    given = get_object_or_404(Group, pk=group_id).rankings.select_related("author")
    if given.exists():
        blindness.mark_shown(signed_in(request), [group_id], Sight.UNKNOWN)
    return given


@router.post("groups/{int:group_id}/rankings", response={201: RankingOut})
def rank(request: HttpRequest, group_id: int, new: NewRanking) -> Status[Ranking]:
    """A first ranking that is or may be blind stays. A later one is not blind, and replaces the last such."""
    return Status(201, rankings.rank(get_object_or_404(Group, pk=group_id), new.order, signed_in(request)))


@router.delete("groups/{int:group_id}/rankings", response={204: None})
def withdraw_ranking(request: HttpRequest, group_id: int) -> Status[None]:
    """All your own. Your next ranking of this group is not blind."""
    if not rankings.withdraw(get_object_or_404(Group, pk=group_id), signed_in(request)):
        raise Http404("You have not ranked this group.")
    return Status(204, None)


@router.get("runs/{int:run_id}/agreement", response=Agreement)
def get_agreement(request: HttpRequest, run_id: int) -> Agreement:
    return agreement(get_object_or_404(Run, pk=run_id))


@router.get("runs/{int:run_id}/queues", response=list[QueueOut])
@paginate
def list_queues(request: HttpRequest, run_id: int) -> QuerySet[Queue]:
    return get_object_or_404(Run, pk=run_id).queue_set.all()


@router.post("runs/{int:run_id}/queues", response={201: QueueOut})
def create_queue(request: HttpRequest, run_id: int, new: queues.NewQueue) -> Status[Queue]:
    return Status(201, queues.create(get_object_or_404(Run, pk=run_id), new, signed_in(request)))


@router.post("queues/{int:queue_id}/next", response=Taken)
def take_next(request: HttpRequest, queue_id: int, skip: int | None = None) -> Taken:
    """The group that is now held for you, or null when none is left. `skip` gives one back for good."""
    return Taken(group_id=queues.take(get_object_or_404(Queue, pk=queue_id), signed_in(request), skip))


@router.delete("queues/{int:queue_id}", response={204: None})
def delete_queue(request: HttpRequest, queue_id: int) -> Status[None]:
    """The rankings that were made through it stay."""
    queues.delete(get_object_or_404(Queue, pk=queue_id), signed_in(request))
    return Status(204, None)
