from typing import Literal

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Router, Schema
from ninja.pagination import paginate
from pydantic import BaseModel, Field

from dashboard.rollouts.members import Member, members
from dashboard.rollouts.models import Group
from dashboard.rollouts.selection import USES
from dashboard.runs.models import Run
from trainer.records import Assessment, Grading, GroupKind, Outcome, StopReason, Tier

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
        return [_rollout(member) for member in members(group)]


@router.get("runs/{int:run_id}/groups", response=list[GroupOut])
@paginate
def list_groups(
    request: HttpRequest,
    run_id: int,
    use: Literal["all", "trained", "dropped", "evaluation", "superseded"] = "all",
    step: int | None = None,
) -> QuerySet[Group]:
    """Oldest first. Superseded groups are listed only when asked for."""
    groups = get_object_or_404(Run, pk=run_id).group_set.filter(USES[use]).order_by("number")
    return (groups if step is None else groups.filter(step=step)).prefetch_related("rollouts")


@router.get("groups/{int:group_id}", response=GroupOut)
def get_group(request: HttpRequest, group_id: int) -> Group:
    """Its rollouts come best first."""
    return get_object_or_404(Group, pk=group_id)


def _rollout(member: Member) -> RolloutOut:
    rollout = member.rollout
    # Dropped and evaluation groups get no credit, but their tests still gave a reward.
    tested = {} if rollout.outcome == "broken" else {"reward": float(rollout.passed)}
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
        **(member.share.model_dump() if member.share else tested),
    )
