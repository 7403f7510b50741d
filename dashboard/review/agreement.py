"""Sets people's rankings of a run's groups against each grader version's, and against each other."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from django.db.models import Count, Max, Prefetch, Sum

from dashboard.jobs.models import Regrade
from dashboard.memory import remembered
from dashboard.review.models import Ranking
from dashboard.review.statistics import Figures, differences, figures
from dashboard.rollouts.models import Group, Rollout
from dashboard.runs.models import Run
from trainer.credit.agreement import Ranks, ranks_of
from trainer.records import Record


class Disagreement(Record):
    group_id: int
    task: str
    step: int
    person: str
    other: str  # A grader's label, or a second person.
    regrade_id: int | None = None  # The job that gave the grader's verdict, unless it is the training record.
    opposite: int
    tied: int


class GraderFigures(Figures):
    grader: str


class Agreement(Figures):
    """Its own figures are for the verdicts that the run trained on."""

    graders: list[GraderFigures]
    people: Figures
    disagreements: list[Disagreement]


def agreement(run: Run) -> Agreement:
    rankings = Ranking.objects.filter(group__run=run).aggregate(Count("pk"), Max("updated_at"))
    regrades = Regrade.objects.filter(group__run=run).aggregate(Count("pk"), Sum("job__cursor"))
    return remembered(lambda: _agreement(run), run.uuid, rankings, regrades)


def _agreement(run: Run) -> Agreement:
    ranked = run.group_set.filter(rankings__isnull=False).distinct().order_by("pk")
    names = Prefetch("rollouts", Rollout.objects.only("name", "group"))
    recorded, among_people, by_grader = [], [], defaultdict(list)
    disagreements = []
    for group in ranked.prefetch_related("rankings__author", "regrades", names).iterator(chunk_size=100):
        people = {ranking.author.username: ranking.ranks for ranking in group.rankings.all()}
        if group.verdict and (ranks := ranks_of(group.verdict)):
            recorded.append([(own, ranks) for own in people.values()])
        for label, (job, ranks) in _verdicts(group).items():
            by_grader[label].append([(own, ranks) for own in people.values()])
            disagreements += [one for name in people for one in _differ(group, name, people[name], label, ranks, job)]
        if couples := list(combinations(people, 2)):
            among_people.append([(people[a], people[b]) for a, b in couples])
            disagreements += [one for a, b in couples for one in _differ(group, a, people[a], b, people[b], None)]
    return Agreement(
        **dict(figures(recorded)),
        graders=[GraderFigures(grader=label, **dict(figures(groups))) for label, groups in sorted(by_grader.items())],
        people=figures(among_people),
        disagreements=sorted(disagreements, key=lambda one: (-one.opposite, -one.tied)),
    )


def _verdicts(group: Group) -> dict[str, tuple[int | None, dict[str, int]]]:
    """One for each grader version: the training record's, or else that of its latest re-grade."""
    judged = [(one.job_id, one.verdict) for one in sorted(group.regrades.all(), key=lambda one: one.pk)]
    return {
        verdict.grader: (job, ranks)
        for job, verdict in [*judged, (None, group.verdict)]
        if verdict and (ranks := ranks_of(verdict))
    }


def _differ(
    group: Group, person: str, own: Ranks, other: str, theirs: Ranks, job: int | None
) -> Iterator[Disagreement]:
    opposite, tied = differences(own, theirs)
    if opposite or tied:
        place = {"group_id": group.pk, "task": group.task, "step": group.step, "regrade_id": job}
        yield Disagreement.model_validate(
            place | {"person": person, "other": other, "opposite": opposite, "tied": tied}
        )
