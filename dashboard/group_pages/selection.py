"""Which of a run's groups a list shows, and in what order. The group page steps through the same selection."""

from typing import Literal, Self
from urllib.parse import urlencode

from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.http import QueryDict
from django.shortcuts import get_object_or_404
from pydantic import BaseModel, Field, ValidationError

from dashboard.review.models import Annotation, Ranking
from dashboard.rollouts.models import Group
from dashboard.runs.models import Run
from dashboard.shadow.habits import title_of
from dashboard.shadow.subjects import FIGURES, Figure, Subject
from rankwise.events import Use
from rankwise.records import Flag, GroupKind, Tier

CURRENT = Q(superseded=False)
USES = {
    "trained": CURRENT & Q(use="trained"),
    "dropped": CURRENT & Q(use="dropped"),
    "evaluation": CURRENT & Q(use="evaluation"),
    "imported": CURRENT & Q(use="imported"),
    "all": CURRENT,
    "superseded": ~CURRENT,
}
ORDERS = {"oldest": ("number",), "newest": ("-number",), "moved": ("-moved", "-number")}

_RANKED = Exists(Ranking.objects.filter(group=OuterRef("pk")))
_ANNOTATED = Exists(Annotation.objects.filter(group=OuterRef("pk")))
_REVIEWS = {"ranked": _RANKED, "annotated": _ANNOTATED, "unreviewed": ~_RANKED & ~_ANNOTATED}


class Selection(BaseModel):
    use: Literal["all", Use, "superseded"] = "all"
    step: int | None = Field(None, ge=0, lt=2**53)
    kind: GroupKind | None = None
    tier: Tier | None = Field(None, description="Only groups with a passer of this tier.")
    flag: Literal[Flag, "hack_attempt", "counterexample", "fallback"] | None = None
    source: str | None = None
    harness: str | None = None
    task: str | None = None
    label: str | None = None
    review: Literal["unreviewed", "ranked", "annotated"] | None = None
    effect: Figure | None = Field(None, description="Only the groups behind this figure of the Shadow tab.")
    habit: str | None = Field(None, description="Only groups in which a passer with this kind of finding was paid.")
    regrade: int | None = Field(None, ge=1, lt=2**53, description="The job whose verdicts `effect` and `habit` go by.")
    sort: Literal["oldest", "newest", "moved"] = "oldest"

    @classmethod
    def from_query(cls, query: QueryDict, default_use: str = "trained") -> Self:
        """For pages, which pass over a value that makes no sense."""
        defaults = {"use": default_use, "sort": "newest"}
        given = {name: query[name] for name in cls.model_fields if query.get(name)}
        try:
            return cls.model_validate(defaults | given)
        except ValidationError as error:
            faulty = {details["loc"][0] for details in error.errors()}
            return cls.model_validate(defaults | {name: value for name, value in given.items() if name not in faulty})

    @property
    def query(self) -> str:
        return urlencode(self.model_dump(exclude_none=True))

    @property
    def is_filtered(self) -> bool:
        return bool(self.model_dump(exclude_none=True, exclude={"use", "sort", "regrade"}))

    @property
    def is_of_shadow(self) -> bool:
        return bool(self.effect or self.habit)

    @property
    def shadow_tags(self) -> list[tuple[str, str, str]]:
        """The name, value and words of each filter that the Shadow tab set."""
        tags = [("effect", self.effect, FIGURES[self.effect])] if self.effect else []
        return [*tags, *([("habit", self.habit, title_of(self.habit))] if self.habit else [])]

    def groups(self, run: Run) -> QuerySet[Group]:
        order = ("-would_move", "-number") if self.is_of_shadow and self.sort == "moved" else ORDERS[self.sort]
        return self._filtered(run).filter(USES[self.use]).order_by(*order)

    def counts(self, run: Run) -> dict[str, int]:
        """How many groups each use would show."""
        counted = self._filtered(run).aggregate(**{f"{use}_count": Count("pk", filter=USES[use]) for use in USES})
        return {use: counted[f"{use}_count"] for use in USES}

    def _filtered(self, run: Run) -> QuerySet[Group]:
        groups = run.group_set.all()
        if self.is_of_shadow:
            job = get_object_or_404(Run, pk=self.regrade) if self.regrade else None
            groups = Subject(run, job).groups_behind(self.effect, self.habit)
        columns = {"step", "kind", "source", "harness", "task"}
        groups = groups.filter(**self.model_dump(exclude_none=True, include=columns))
        if self.tier:
            groups = groups.filter(tiers__contains=[self.tier])
        if self.flag:
            groups = groups.filter(Q(grading="fallback") if self.flag == "fallback" else Q(flags__contains=[self.flag]))
        if self.label:
            groups = groups.filter(Exists(Annotation.objects.filter(group=OuterRef("pk"), label__name=self.label)))
        return groups.filter(_REVIEWS[self.review]) if self.review else groups
