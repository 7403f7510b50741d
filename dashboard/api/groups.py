from collections.abc import Callable
from functools import wraps
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Query, Router, Schema, Status
from ninja.pagination import paginate
from pydantic import BaseModel, Field, FiniteFloat

from dashboard import ingest
from dashboard.accounts.gate import signed_in
from dashboard.api.tasksets import TaskSetOut
from dashboard.group_pages import counterexamples
from dashboard.group_pages.layout import patch_between
from dashboard.group_pages.selection import Selection
from dashboard.imports.storing import imported
from dashboard.jobs.models import Regrade
from dashboard.pages.inputs import Posted
from dashboard.review import blindness
from dashboard.review.models import Sight
from dashboard.rollouts import tokens
from dashboard.rollouts.members import Member, members
from dashboard.rollouts.models import Group, TokenArrays
from dashboard.runs.lifecycle import check_owner
from dashboard.runs.models import Run
from dashboard.tasksets.models import TaskSet
from rankwise.errors import InputError
from rankwise.records import (
    Assessment,
    Case,
    Finding,
    Grading,
    GroupKind,
    Message,
    Outcome,
    StopReason,
    Tier,
    Tokens,
    Turn,
)
from trainer.files import Row
from trainer.imports import PASS_REWARD, chat
from trainer.imports.grouping import group_of
from trainer.imports.pieces import Filed

router = Router(tags=["groups"])


class RolloutOut(BaseModel):
    id: int
    letter: str
    passed: bool
    outcome: Outcome
    stop_reason: StopReason
    turns: int
    tokens: int
    patch: str
    assessment: Assessment | None
    reward: float | None = None
    tier: Tier | None = None
    rank: int | None = None
    factor: float | None = None
    advantage_before: float | None = None
    advantage: float | None = None


class WholeRollout(RolloutOut):
    prompt: tuple[Message, ...]
    transcript: tuple[Turn, ...]
    test_output: str
    hack: str
    per_token: Tokens | None


class GroupOut(Schema):
    id: int
    run_id: int
    step: int
    attempt: int
    use: str
    superseded: bool
    task: str
    source: str
    statement: str
    kind: GroupKind
    grading: Grading
    grader: str | None = Field(None, validation_alias="verdict.grader")
    note: str | None = Field(None, validation_alias="verdict.note")
    moved: float
    scale: float | None
    rollouts: list[RolloutOut]

    @staticmethod
    def resolve_rollouts(group: Group) -> list[RolloutOut]:
        return [rollout_out(member) for member in members(group)]


class CounterexampleOut(Schema):
    id: str
    rollout_id: int = Field(validation_alias="member.id")
    finding: Finding
    task_set: str
    added_in: str | None = Field(None, validation_alias="added_in.name")
    obstacle: str


class NewTest(Posted):
    id: str
    regrade: int | None = Field(None, description="The job whose verdict has it, if not the training record.")


class NewRollout(Posted):
    messages: list[dict[str, Any]] = Field(min_length=1, description="In OpenAI's chat format.")
    reward: FiniteFloat | None = None
    passed: bool | None = None
    patch: str | None = None


class NewGroup(Posted):
    step: int = Field(0, ge=0, lt=2**53)
    task: str | int
    source: str = Field("api", max_length=200)
    pass_reward: FiniteFloat = PASS_REWARD
    rollouts: list[NewRollout] = Field(min_length=1, max_length=1024)


def _recording_exposure(paginated: Callable[..., Any]) -> Callable[..., Any]:
    """Of the groups on the page that is given out, which the view itself cannot know."""

    @wraps(paginated)
    def view(request: HttpRequest, **arguments: Any) -> Any:
        page = paginated(request, **arguments)
        blindness.mark_verdicts_shown(signed_in(request), [group.pk for group in page["items"]], Sight.UNKNOWN)
        return page

    return view


@router.get("runs/{int:run_id}/groups", response=list[GroupOut])
@_recording_exposure
@paginate
def list_groups(request: HttpRequest, run_id: int, selection: Query[Selection]) -> QuerySet[Group]:
    """Superseded groups are listed only when asked for."""
    return selection.groups(get_object_or_404(Run, pk=run_id)).prefetch_related("rollouts")


@router.post("runs/{int:run_id}/groups", response={201: GroupOut})
def add_group(request: HttpRequest, run_id: int, new: NewGroup) -> Status[Group]:
    """Adds a group to a run that was opened without a config. A rollout without a reward or a label is unlabelled."""
    run, samples = get_object_or_404(Run, pk=run_id), []
    check_owner(run, signed_in(request), "add to")
    for number, rollout in enumerate(new.rollouts):
        try:
            with (row := Row.of(number, rollout.model_dump() | {"task": new.task})).reading():
                samples.append(Filed("", chat.read_row(row)))
        except InputError as error:
            raise InputError(f"rollouts.{number}: {error}") from None
    group = group_of(samples, [], new.source, new.pass_reward, warn=lambda _: None)
    number = ingest.feed(run.pk, [imported(Case(step=new.step, group=group))])
    return Status(201, run.group_set.get(number=number))


@router.get("groups/{int:group_id}", response=GroupOut)
def get_group(request: HttpRequest, group_id: int) -> Group:
    """Its rollouts come best first."""
    blindness.mark_verdicts_shown(signed_in(request), [group_id], Sight.UNKNOWN)
    return get_object_or_404(Group, pk=group_id)


@router.get("groups/{int:group_id}/counterexamples", response=list[CounterexampleOut])
@paginate
def list_counterexamples(
    request: HttpRequest, group_id: int, regrade: int | None = None
) -> list[counterexamples.Offer]:
    """Those of the training record, or of the job `regrade`."""
    group = get_object_or_404(Group, pk=group_id)
    if offers := counterexamples.offers(group, members(group, _regrade(group, regrade))):
        blindness.mark_shown(signed_in(request), [group_id], Sight.UNKNOWN)
    return offers


@router.post("groups/{int:group_id}/counterexamples", response={200: TaskSetOut, 201: TaskSetOut})
def add_test(request: HttpRequest, group_id: int, new: NewTest) -> Status[TaskSet]:
    """Makes a new version of the task set, with this as a hidden test. With status 200, a version had added it."""
    group = get_object_or_404(Group, pk=group_id)
    task_set, is_new = counterexamples.add(group, _regrade(group, new.regrade), new.id, signed_in(request))
    return Status(201 if is_new else 200, task_set)


@router.get("rollouts/{int:rollout_id}", response=WholeRollout)
def get_rollout(request: HttpRequest, rollout_id: int) -> WholeRollout:
    """With its transcript, and each sampled token's text, log-probability and entropy."""
    member = _member(rollout_id)
    if member.rollout.passed:
        group_ids = Group.objects.filter(rollouts=rollout_id).values_list("pk", flat=True)
        blindness.mark_verdicts_shown(signed_in(request), group_ids, Sight.UNKNOWN)
    stored = TokenArrays.objects.filter(pk=rollout_id).first()
    parts = {
        "prompt": member.rollout.prompt,
        "transcript": member.rollout.turns,
        "test_output": member.rollout.test_output,
        "hack": member.rollout.hack,
    }
    return WholeRollout(
        **dict(rollout_out(member)), **parts, per_token=tokens.unpack(bytes(stored.blob)) if stored else None
    )


@router.get("rollouts/{int:rollout_id}/difference/{int:other_id}")
def get_difference(request: HttpRequest, rollout_id: int, other_id: int) -> dict[str, str]:
    """The patch from one rollout's result to that of another in its group."""
    group = get_object_or_404(Group.objects.filter(rollouts=rollout_id), rollouts=other_id)
    return {"patch": patch_between(group, _member(rollout_id), _member(other_id))}


def _regrade(group: Group, job_id: int | None) -> Regrade | None:
    return None if job_id is None else get_object_or_404(group.regrades, job=job_id)


def _member(rollout_id: int) -> Member:
    return next(one for one in members(get_object_or_404(Group, rollouts=rollout_id)) if one.id == rollout_id)


def rollout_out(member: Member) -> RolloutOut:
    rollout = member.rollout
    return RolloutOut(
        id=member.id,
        letter=member.label,
        passed=rollout.passed,
        outcome=rollout.outcome,
        stop_reason=rollout.stop_reason,
        turns=len(rollout.turns),
        tokens=rollout.length,
        patch=rollout.patch,
        assessment=member.assessment,
        **member.credit,
    )
