from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Query, Router, Schema
from ninja.pagination import paginate
from pydantic import BaseModel, Field

from dashboard.rollouts import tokens
from dashboard.rollouts.comparison import patch_between
from dashboard.rollouts.members import Member, members
from dashboard.rollouts.models import Group, TokenArrays
from dashboard.rollouts.selection import Selection
from dashboard.runs.models import Run
from trainer.records import Assessment, Grading, GroupKind, Message, Outcome, StopReason, Tier, Tokens, Turn

router = Router(tags=["groups"])


class RolloutOut(BaseModel):
    id: int
    label: str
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
    moved: float
    scale: float | None
    rollouts: list[RolloutOut]

    @staticmethod
    def resolve_rollouts(group: Group) -> list[RolloutOut]:
        return [rollout_out(member) for member in members(group)]


@router.get("runs/{int:run_id}/groups", response=list[GroupOut])
@paginate
def list_groups(request: HttpRequest, run_id: int, selection: Query[Selection]) -> QuerySet[Group]:
    """Superseded groups are listed only when asked for."""
    return selection.groups(get_object_or_404(Run, pk=run_id)).prefetch_related("rollouts")


@router.get("groups/{int:group_id}", response=GroupOut)
def get_group(request: HttpRequest, group_id: int) -> Group:
    """Its rollouts come best first."""
    return get_object_or_404(Group, pk=group_id)


@router.get("rollouts/{int:rollout_id}", response=WholeRollout)
def get_rollout(request: HttpRequest, rollout_id: int) -> WholeRollout:
    """With its transcript, and each sampled token's text, log-probability and entropy."""
    member = _member(rollout_id)
    stored = TokenArrays.objects.filter(pk=rollout_id).first()
    parts = {
        "prompt": member.rollout.prompt,
        "transcript": member.rollout.turns,
        "test_output": member.rollout.test_output,
    }
    return WholeRollout(
        **dict(rollout_out(member)), **parts, per_token=tokens.unpack(bytes(stored.blob)) if stored else None
    )


@router.get("rollouts/{int:rollout_id}/difference/{int:other_id}")
def get_difference(request: HttpRequest, rollout_id: int, other_id: int) -> dict[str, str]:
    """The patch from one rollout's result to that of another in its group."""
    group = get_object_or_404(Group.objects.filter(rollouts=rollout_id), rollouts=other_id)
    return {"patch": patch_between(group, _member(rollout_id), _member(other_id))}


def _member(rollout_id: int) -> Member:
    return next(one for one in members(get_object_or_404(Group, rollouts=rollout_id)) if one.id == rollout_id)


def rollout_out(member: Member) -> RolloutOut:
    rollout = member.rollout
    return RolloutOut(
        id=member.id,
        label=member.label,
        passed=rollout.passed,
        outcome=rollout.outcome,
        stop_reason=rollout.stop_reason,
        turns=len(rollout.turns),
        tokens=rollout.length,
        patch=rollout.patch,
        assessment=member.assessment,
        **member.credit,
    )
