"""Sets people's rankings of a run's groups against each grader version's, and against each other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from django.db.models import Count, Max, Prefetch, Sum

from dashboard.caching import cached
from dashboard.jobs.models import Regrade
from dashboard.review.models import Ranking, Sight
from dashboard.review.statistics import Figures, differences, figures
from dashboard.rollouts.models import Group, Rollout
from dashboard.runs.models import Run
from rankwise.credit.agreement import Ranks, ranks_of
from rankwise.records import Record


class Disagreement(Record):
    group_id: int
    task: str
    step: int
    person: str
    other: str  # A grader's label, or a second person.
    regrade_id: int | None = None  # The job that gave the grader's verdict, unless it is the training record.
    opposite: int
    tied: int
    sight: Sight  # Of two people's rankings, that of the less blind.


class GraderFigures(Figures):
    grader: str


class Comparison(Figures):
    """Its own figures are for the verdicts that the run trained on."""

    graders: list[GraderFigures]
    people: Figures


class Agreement(Comparison):
    """Over the rankings that are blind or may be. One made in sight of the verdict counts only under `seen`."""

    blind: Comparison
    unknown: Comparison
    seen: Comparison
    disagreements: list[Disagreement]


Sides = list[tuple[Ranks, Ranks]]  # The pairs of rankings of one group.
Verdicts = dict[str, tuple[int | None, Ranks]]  # By grader version: the re-grade, if any, and its ranks.


@dataclass
class _Tally:
    """Gathers the rankings with certain sights."""

    sights: Sequence[Sight]
    recorded: list[Sides] = field(default_factory=list)
    among_people: list[Sides] = field(default_factory=list)
    by_grader: dict[str, list[Sides]] = field(default_factory=lambda: defaultdict(list))

    def add(self, rankings: Sequence[Ranking], verdicts: Verdicts) -> None:
        people: list[Ranks] = [ranking.ranks for ranking in rankings if ranking.sight in self.sights]
        if not people:
            return
        for label, (job, ranks) in verdicts.items():
            self.by_grader[label].append(sides := [(own, ranks) for own in people])
            if job is None:
                self.recorded.append(sides)
        if couples := list(combinations(people, 2)):
            self.among_people.append(couples)

    def comparison(self) -> Comparison:
        graders = [GraderFigures(grader=label, **dict(figures(of))) for label, of in sorted(self.by_grader.items())]
        return Comparison(**dict(figures(self.recorded)), graders=graders, people=figures(self.among_people))


def agreement(run: Run) -> Agreement:
    rankings = Ranking.objects.filter(group__run=run).aggregate(Count("pk"), Max("updated_at"))
    regrades = Regrade.objects.filter(group__run=run).aggregate(Count("pk"), Sum("job__cursor"))
    return cached(lambda: _agreement(run), run.uuid, rankings, regrades)


def _agreement(run: Run) -> Agreement:
    ranked = run.group_set.filter(rankings__isnull=False).distinct().order_by("pk")
    names = Prefetch("rollouts", Rollout.objects.only("name", "group"))
    whole, by_sight = _Tally([Sight.BLIND, Sight.UNKNOWN]), {sight.value: _Tally([sight]) for sight in Sight}
    disagreements: list[Disagreement] = []
    for group in ranked.prefetch_related("rankings__author", "regrades", names).iterator(chunk_size=100):
        rankings, verdicts = list(group.rankings.all()), _verdicts(group)
        for tally in (whole, *by_sight.values()):
            tally.add(rankings, verdicts)
        disagreements += _disagreements(group, rankings, verdicts)
    return Agreement(
        **dict(whole.comparison()),
        **{sight: tally.comparison() for sight, tally in by_sight.items()},
        disagreements=sorted(disagreements, key=lambda one: (-one.opposite, -one.tied)),
    )


def _verdicts(group: Group) -> Verdicts:
    """One for each grader version: the training record's, or else that of its latest re-grade."""
    judged = [(one.job_id, one.verdict) for one in sorted(group.regrades.all(), key=lambda one: one.pk)]
    return {
        verdict.grader: (job, ranks)
        for job, verdict in [*judged, (None, group.verdict)]
        if verdict and (ranks := ranks_of(verdict))
    }


def _disagreements(group: Group, rankings: Sequence[Ranking], verdicts: Verdicts) -> Iterator[Disagreement]:
    """Each ranking against each grader, and against others' rankings that count in the same figures."""
    sides = [(own, label, ranks, job, own.sight) for label, (job, ranks) in verdicts.items() for own in rankings]
    sides += [
        (own, other.author.username, other.ranks, None, other.sight if own.blind else own.sight)
        for own, other in combinations(rankings, 2)
        if (own.sight == Sight.SEEN) == (other.sight == Sight.SEEN)
    ]
    for own, name, theirs, job, sight in sides:
        opposite, tied = differences(own.ranks, theirs)
        if opposite or tied:
            place = {"group_id": group.pk, "task": group.task, "step": group.step, "regrade_id": job}
            who = {"person": own.author.username, "other": name, "sight": sight}
            yield Disagreement.model_validate(place | who | {"opposite": opposite, "tied": tied})
