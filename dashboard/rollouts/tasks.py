"""A run seen task by task."""

from dataclasses import dataclass
from typing import Any, Literal

from django.db.models import Count, Exists, F, FloatField, Max, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import Cast, NullIf

from dashboard.rollouts import comparison
from dashboard.rollouts.members import members
from dashboard.rollouts.models import Group
from dashboard.runs.models import Run

Standing = Literal["all", "never", "always", "sometimes", "blocked"]

STANDINGS: dict[Standing, Q] = {
    "all": Q(),
    "never": Q(passes=0, rollouts_scored__gt=0),
    "always": Q(passes=F("rollouts_scored"), passes__gt=0),
    "sometimes": Q(passes__gt=0, passes__lt=F("rollouts_scored")),
    "blocked": Q(blocked=True),
}


@dataclass(frozen=True)
class Specimen:
    """A group, shown by one rollout with its commonest outcome and patch."""

    group: Group
    column: comparison.Column


def task_rows(run: Run, standing: Standing = "all") -> QuerySet[Any]:
    """Over training and evaluation. Those that pass least come first."""
    blocks = run.blocks.filter(source=OuterRef("source"), task=OuterRef("task"))
    rows = _tallied(run.group_set.filter(superseded=False).values("source", "task")).annotate(
        groups=Count("pk"),
        last_step=Max("step"),
        evaluations=Count("pk", filter=Q(use="evaluation")),
        blocked=Exists(blocks),
    )
    return rows.filter(STANDINGS[standing]).order_by("pass_rate", "-rollouts_scored", "task")


def groups_of(run: Run, source: str, task: str) -> QuerySet[Group]:
    return run.group_set.filter(superseded=False, source=source, task=task).order_by("step", "number")


def history(groups: QuerySet[Group]) -> list[dict[str, Any]]:
    return list(_tallied(groups.order_by("step").values("step")).annotate(at=Max("time")))


def specimen(group: Group) -> Specimen:
    ranked = members(group)
    outcome = max(group.outcomes, key=group.outcomes.count)
    typical = max((one for one in ranked if one.rollout.outcome == outcome), key=lambda one: len(one.twins))
    return Specimen(group, comparison.column(typical, "patch"))


def _tallied(rows: QuerySet[Any]) -> QuerySet[Any]:
    counted = rows.annotate(passes=Sum("passed"), rollouts_scored=Sum("scored"))
    return counted.annotate(pass_rate=Cast("passes", FloatField()) / NullIf("rollouts_scored", 0))
