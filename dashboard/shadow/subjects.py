"""Whose groups and whose verdicts a shadow page is about."""

from dataclasses import dataclass
from typing import Literal, Self, get_args

from django.db.models import Exists, F, FilteredRelation, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.urls import reverse

from dashboard.jobs.effects import NO_FINDING, Result
from dashboard.jobs.models import Effect, JobCase, PaidHabit
from dashboard.rollouts.models import Group
from dashboard.runs.models import Run
from dashboard.tabs import REGRADING_JOBS

Figure = Literal[Result, "graded", "static", "no_finding", "ungraded", "all_pass", "all_fail", "unscored"]

FIGURES = {
    "moved": "Credit would have moved",
    "tied": "The passers tied",
    "unchanged": "Ranked, but nothing would move",
    "one_passer": "One passer, so none to compare",
    "abstained": "The grader could not read the code",
    "fallback": "The verdict was unusable",
    "ungraded": "Not graded",
    "all_pass": "All passed, so not graded",
    "all_fail": "All failed, so not graded",
    "unscored": "No rollout has a reward",
    "graded": "Graded",
    "static": "Graded on static facts alone",
    "no_finding": "A paid passer has no finding",
}
_FILTERS: dict[Figure | None, Q] = {
    None: Q(),
    "no_finding": Q(),
    "graded": Q(result__in=set(get_args(Result)) - {"fallback"}),
    "static": Q(effect__static=True),
    "ungraded": Q(kind="mixed", result__isnull=True),
    "all_pass": Q(kind="all_pass"),
    "all_fail": Q(kind="all_fail"),
    "unscored": Q(kind__in=("broken", "unlabelled")),
}
_RUN_OF_JOB = Subquery(JobCase.objects.filter(job=OuterRef("pk")).order_by().values("group__run")[:1])


@dataclass(frozen=True)
class Subject:
    run: Run
    job: Run | None = None  # The re-grade that gave the verdicts, unless shadow mode did.

    @classmethod
    def of(cls, run: Run) -> Self:
        """A run without shadow groups is judged by its newest re-grade."""
        if run.job in REGRADING_JOBS:
            graded = Run.objects.filter(pk__in=run.cases.order_by().values("group__run")[:1]).first()
            return cls(graded or run, run)  # Its run may be deleted.
        if run.group_set.filter(is_shadow=True, superseded=False).exists():
            return cls(run)
        return cls(run, Run.objects.filter(job__in=REGRADING_JOBS).alias(of=_RUN_OF_JOB).filter(of=run.pk).first())

    @property
    def source(self) -> Run:
        return self.job or self.run

    @property
    def groups(self) -> QuerySet[Group]:
        return self.run.group_set.filter(self._counted(""))

    @property
    def effects(self) -> QuerySet[Effect]:
        return self.source.effect_set.filter(self._counted("group__"))

    @property
    def groups_url(self) -> str:
        """The list of groups, to which `effect` or `habit` can be added."""
        query = {"use": "all"} | ({"regrade": str(self.job.pk)} if self.job else {})
        return reverse("run_groups", args=[self.run.pk], query=query)

    def groups_behind(self, figure: Figure | None, habit: str | None) -> QuerySet[Group]:
        """Each has the credit that it `would_move`, and the `result` of its verdict or None."""
        effect = FilteredRelation("effects", condition=Q(effects__source=self.source))
        groups = self.groups.alias(effect=effect).annotate(
            would_move=Coalesce("effect__moved", 0.0), result=F("effect__result")
        )
        if (kind := NO_FINDING if figure == "no_finding" else habit) is not None:
            groups = groups.filter(Exists(PaidHabit.objects.filter(effect=OuterRef("effect__pk"), kind=kind)))
        return groups.filter(_FILTERS.get(figure, Q(result=figure)))

    def _counted(self, prefix: str) -> Q:
        """A run that left shadow mode on a resume has groups of both sorts."""
        lookups = {"superseded": False, "use__in": ("trained", "imported")} | ({} if self.job else {"is_shadow": True})
        return Q(**{prefix + name: value for name, value in lookups.items()})
