from datetime import datetime

from django.db.models import QuerySet
from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Router, Schema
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
    order: list[list[int]] = Field(description="Lists of tied passers' ids, best first: `[[7], [5, 9]]`.")


class RankingOut(Schema):
    id: int
    group_id: int
    order: list[list[int]]
    author: str = Field(validation_alias="author.username")
    updated_at: datetime
    blind: bool
    sight: Sight


class Candidate(BaseModel):
    rollout_ids: list[int] = Field(description="The rollouts that wrote and did exactly this.")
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
    """Lists the team's labels."""
    return Label.objects.all()


@router.post("labels", response={201: LabelOut})
def add_label(request: HttpRequest, new: annotations.NewLabel) -> Label:
    """Adds a label. A name that exists gets the new description, and is offered again if it was retired."""
    return annotations.add_label(new)


@router.delete("labels/{int:label_id}", response={204: None})
def retire_label(request: HttpRequest, label_id: int) -> None:
    """Retires a label, which stays on whatever it was given to."""
    Label.objects.filter(pk=get_object_or_404(Label, pk=label_id).pk).update(retired=True)


@router.get("runs/{int:run_id}/annotations", response=list[AnnotationOut])
@paginate
def list_run_annotations(request: HttpRequest, run_id: int) -> QuerySet[Annotation]:
    """Lists the annotations of all of a run's groups."""
    return Annotation.objects.filter(group__run=get_object_or_404(Run, pk=run_id)).with_context()


@router.get("groups/{int:group_id}/annotations", response=list[AnnotationOut])
@paginate
def list_annotations(request: HttpRequest, group_id: int) -> QuerySet[Annotation]:
    """Lists a group's annotations."""
    return Annotation.objects.filter(group=get_object_or_404(Group, pk=group_id)).with_context()


@router.post("groups/{int:group_id}/annotations", response={201: AnnotationOut})
def annotate(request: HttpRequest, group_id: int, new: annotations.NewAnnotation) -> Annotation:
    """Adds a comment, a label or both to a group, a rollout, one of its turns or a line of its diff."""
    return annotations.annotate(get_object_or_404(Group, pk=group_id), new, signed_in(request))


@router.delete("annotations/{int:annotation_id}", response={204: None})
def delete_annotation(request: HttpRequest, annotation_id: int) -> None:
    """Deletes an annotation. Only its author may."""
    annotation = get_object_or_404(Annotation, pk=annotation_id)
    if annotation.author != signed_in(request):
        raise HttpError(403, "Only its author can delete an annotation.")
    annotation.delete()


@router.get("groups/{int:group_id}/candidates", response=Candidates)
def get_candidates(request: HttpRequest, group_id: int) -> Candidates:
    """Returns a group's passers, shuffled and without the verdict, so that your ranking stays blind."""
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
    """Lists people's rankings of a group, oldest first. A person who has ranked again may have two."""
    given = get_object_or_404(Group, pk=group_id).rankings.select_related("author")
    if given.exists():
        blindness.mark_shown(signed_in(request), [group_id], Sight.UNKNOWN)
    return given


@router.post("groups/{int:group_id}/rankings", response={201: RankingOut})
def rank(request: HttpRequest, group_id: int, new: NewRanking) -> Ranking:
    """Ranks two or more passers. A later ranking is `seen`, and replaces only an earlier one that was `seen` too."""
    return rankings.rank(get_object_or_404(Group, pk=group_id), new.order, signed_in(request))


@router.delete("groups/{int:group_id}/rankings", response={204: None})
def withdraw_ranking(request: HttpRequest, group_id: int) -> None:
    """Withdraws all your rankings of a group. Your next ranking of it is not blind."""
    if not rankings.withdraw(get_object_or_404(Group, pk=group_id), signed_in(request)):
        raise Http404("You have not ranked this group.")


@router.get("runs/{int:run_id}/agreement", response=Agreement)
def get_agreement(request: HttpRequest, run_id: int) -> Agreement:
    """Says how far people's rankings agree with the training record, with each grader and with each other."""
    return agreement(get_object_or_404(Run, pk=run_id))


@router.get("runs/{int:run_id}/queues", response=list[QueueOut])
@paginate
def list_queues(request: HttpRequest, run_id: int) -> QuerySet[Queue]:
    """Lists a run's review queues."""
    return get_object_or_404(Run, pk=run_id).queue_set.all()


@router.post("runs/{int:run_id}/queues", response={201: QueueOut})
def create_queue(request: HttpRequest, run_id: int, new: queues.NewQueue) -> Queue:
    """Makes a review queue of `size` groups, each of which goes to `opinions` people."""
    return queues.create(get_object_or_404(Run, pk=run_id), new, signed_in(request))


@router.post("queues/{int:queue_id}/next", response=Taken)
def take_next(request: HttpRequest, queue_id: int, skip: int | None = None) -> Taken:
    """Holds the queue's next group for you and returns its id, or null. `skip` gives a group back for good."""
    return Taken(group_id=queues.take(get_object_or_404(Queue, pk=queue_id), signed_in(request), skip))


@router.delete("queues/{int:queue_id}", response={204: None})
def delete_queue(request: HttpRequest, queue_id: int) -> None:
    """Deletes a review queue. The rankings that were made through it stay."""
    queues.delete(get_object_or_404(Queue, pk=queue_id), signed_in(request))
