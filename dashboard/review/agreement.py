"""Sets people's rankings of a run's groups against each grader version's, and against each other."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import NormalDist, fmean

from django.db.models import Count, Max, Prefetch, Sum

from dashboard.caching import cached
from dashboard.jobs.models import Regrade
from dashboard.review.models import Ranking, Sight
from dashboard.rollouts.models import Group, Rollout
from dashboard.runs.models import Run
from rankwise.credit.agreement import Pairs, Ranks, compare, ranks_of
from rankwise.records import Record
from trainer.reporting.measures import CONFIDENCE, Interval, interval_of_mean


class Figures(Record):
    groups: int
    pairs: int  # Those that both sides put in order.
    pair_groups: int  # The groups that have such pairs.
    tied_pairs: int  # Those that one side puts in order, and the other ties.
    pairwise: float | None
    pairwise_interval: Interval | None
    tau: float | None  # The mean over groups of Kendall's tau-b. A group where a side ties everything has none.
    tau_groups: int
    tau_interval: Interval | None


def figures(groups: Sequence[Sequence[tuple[Ranks, Ranks]]]) -> Figures:
    """Each group has one or more pairs of rankings. These are not independent, so intervals count groups."""
    same = pairs = tied = squares = deciding = 0
    taus = []
    for sides in groups:
        counts = [_both_ways(first, second) for first, second in sides]
        decided = sum(forward.same + forward.opposite for forward, _ in counts)
        same += sum(forward.same for forward, _ in counts)
        tied += sum(forward.undecided + backward.undecided for forward, backward in counts)
        pairs, squares = pairs + decided, squares + decided**2
        deciding += bool(decided)
        if own := [(f.same - f.opposite) / math.sqrt(f.total * b.total) for f, b in counts if f.total and b.total]:
            taus.append(fmean(own))
    return Figures(
        groups=len(groups),
        pairs=pairs,
        pair_groups=deciding,
        tied_pairs=tied,
        pairwise=same / pairs if pairs else None,
        pairwise_interval=_wilson(same / pairs, pairs**2 / squares) if pairs else None,  # Kish's effective size.
        tau=fmean(taus) if taus else None,
        tau_groups=len(taus),
        tau_interval=interval_of_mean(taus, -1, 1),
    )


def differences(first: Ranks, second: Ranks) -> tuple[int, int]:
    """Pairs in the opposite order, and pairs that only one side ties."""
    forward, backward = _both_ways(first, second)
    return forward.opposite, forward.undecided + backward.undecided


def _both_ways(first: Ranks, second: Ranks) -> tuple[Pairs, Pairs]:
    """Compares each side with the other, over the rollouts that both have ranked."""
    first, second = ({name: side[name] for name in first.keys() & second.keys()} for side in (first, second))
    return compare(first, second), compare(second, first)


def _wilson(share: float, count: float) -> Interval:
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    centre = share + z**2 / (2 * count)
    spread = z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    return max(0, (centre - spread) / (1 + z**2 / count)), min(1, (centre + spread) / (1 + z**2 / count))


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
    """Its own figures set people against the verdicts that the run trained on."""

    graders: list[GraderFigures]
    people: Figures


class Agreement(Comparison):
    """The figures leave out rankings that are `seen`. `blind`, `unknown` and `seen` give them for each sight."""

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
    """One verdict for each grader version: the training record's, or else that of its latest re-grade."""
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
