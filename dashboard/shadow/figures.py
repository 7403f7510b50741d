"""Adds up what GAGAR would have done to each group. A share is one of the passers' credit in the graded groups."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import get_args

from django.db.models import Count, Exists, F, Max, OuterRef, QuerySet, Sum
from pydantic import Field

from dashboard.caching import cached
from dashboard.jobs.effects import NO_FINDING, ROUNDING, Result
from dashboard.jobs.models import Effect, PaidHabit
from dashboard.jobs.results import MAX_CAUSES
from dashboard.shadow.habits import title_of
from dashboard.shadow.subjects import Subject
from rankwise.records import Record

MAX_HABITS, MAX_EXAMPLES = 30, 3
STRETCHES = 12  # Of steps, in a habit's trend.


class GroupCounts(Record):
    """Each group that was trained on or imported is in one of these."""

    moved: int = Field(description="Some passer would have lost credit.")
    tied: int
    unchanged: int = Field(description="Its passers were put in order, but would keep their credit.")
    one_passer: int
    abstained: int = Field(description="A passer had no code, or code that the grader cannot read.")
    fallback: int
    ungraded: int = Field(description="It has both passes and failures, but no verdict.")
    all_pass: int
    all_fail: int
    unscored: int

    @property
    def graded(self) -> int:
        return self.moved + self.tied + self.unchanged + self.one_passer + self.abstained

    @property
    def total(self) -> int:
        return sum(count for _, count in self)


class ShadowStep(Record):
    step: int
    time: datetime
    moved_share: float


class Habit(Record):
    """The passers that had one kind of finding and got a positive advantage. A passer may have several habits."""

    kind: str
    title: str
    passers: int
    share: float = Field(description="Their share of the passers' credit.")
    taken_share: float | None = Field(description="The part of their credit that they would lose. A gain is negative.")
    trend: list[float] = Field(description="`share` in up to 12 equal stretches of steps.")
    halves: tuple[float, float] | None = Field(description="`share` in the first and the second half of those.")

    @property
    def change(self) -> float | None:
        return None if self.taken_share is None else round(-self.taken_share, 9)


class ShadowExample(Record):
    group_id: int
    habit: str | None = Field(description="The kind of finding that it was chosen for.")


class Shadow(Record):
    run_id: int
    regrade_id: int | None = Field(description="The job that gave the verdicts, or null in shadow mode.")
    moved_share: float | None = Field(description="The part of the passers' credit in graded groups that would move.")
    groups: GroupCounts
    static: int = Field(description="The graded groups whose task was not run.")
    causes: dict[str, int] = Field(description="The commonest reasons for a fallback, each with its number of groups.")
    steps: list[ShadowStep]
    habits: list[Habit] = Field(description="The 30 that got the most credit.")
    other_habits: int
    no_finding: Habit | None
    examples: list[ShadowExample]

    @property
    def costliest_habit(self) -> Habit | None:
        return next(iter(_costliest(self.habits)), None)


def figures_of(subject: Subject) -> Shadow:
    run, source = subject.run, subject.source
    return cached(lambda: _figures(subject), run.uuid, run.cursor, source.uuid, source.cursor)


def _figures(subject: Subject) -> Shadow:
    results, static, causes = Counter[str](), 0, Counter[str]()
    for result, is_static, cause, count in subject.effects.values_list("result", "static", "cause").annotate(
        Count("pk")
    ):
        results[result] += count
        static += count * is_static
        causes += {cause: count} if cause else {}
    paying = subject.effects.filter(credit__gt=ROUNDING)
    sums = paying.values_list("group__step").annotate(Max("group__time"), Sum("credit"), Sum("moved"))
    steps = list(sums.order_by("group__step"))
    credits = {step: credit for step, _, credit, _ in steps}
    habits = _habits(paying, credits) if credits else {}
    clean = habits.pop(NO_FINDING, None)
    shown = sorted(habits.values(), key=lambda one: (-round(one.share, 9), one.kind))[:MAX_HABITS]
    return Shadow(
        run_id=subject.run.pk,
        regrade_id=subject.job.pk if subject.job else None,
        moved_share=sum(moved for *_, moved in steps) / sum(credits.values()) if credits else None,
        groups=_counts(subject, results),
        static=static,
        causes=dict(causes.most_common(MAX_CAUSES)),
        steps=[ShadowStep(step=step, time=at, moved_share=moved / credit) for step, at, credit, moved in steps],
        habits=shown,
        other_habits=len(habits) - len(shown),
        no_finding=clean,
        examples=_examples(paying.filter(result="moved"), [one.kind for one in _costliest(shown)]),
    )


def _counts(subject: Subject, results: Counter[str]) -> GroupCounts:
    kinds = Counter(dict(subject.groups.values_list("kind").annotate(Count("pk"))))
    return GroupCounts(
        **{result: results[result] for result in get_args(Result)},
        ungraded=max(kinds["mixed"] - results.total(), 0),
        all_pass=kinds["all_pass"],
        all_fail=kinds["all_fail"],
        unscored=kinds["broken"] + kinds["unlabelled"],
    )


def _habits(effects: QuerySet[Effect], credits: dict[int, float]) -> dict[str, Habit]:
    """`credits` has all passers' credit, by step."""
    first, last = min(credits), max(credits)
    length = math.ceil((last - first + 1) / STRETCHES)
    totals: dict[int, float] = defaultdict(float)
    for step, credit in credits.items():
        totals[(step - first) // length] += credit
    stretches = list(totals)
    halves = stretches[: len(stretches) // 2], stretches[len(stretches) // 2 :]

    rows = PaidHabit.objects.filter(effect__in=effects)
    sums = rows.annotate(stretch=(F("effect__group__step") - first) / length).values_list("kind", "stretch")
    passers, taken, paid = Counter[str](), defaultdict[str, float](float), defaultdict[str, dict[int, float]](dict)
    for kind, stretch, number, credit, lost in sums.annotate(Sum("passers"), Sum("credit"), Sum("taken")):
        passers[kind] += number
        taken[kind] += lost
        paid[kind][stretch] = credit

    def share(kind: str, within: Sequence[int]) -> float:
        return sum(paid[kind].get(one, 0) for one in within) / sum(totals[one] for one in within)

    return {
        kind: Habit(
            kind=kind,
            title=title_of(kind),
            passers=passers[kind],
            share=share(kind, stretches),
            taken_share=taken[kind] / own if (own := sum(paid[kind].values())) > ROUNDING else None,
            trend=[share(kind, [one]) for one in stretches],
            halves=(share(kind, halves[0]), share(kind, halves[1])) if halves[0] else None,
        )
        for kind in paid
    }


def _costliest(habits: Iterable[Habit]) -> list[Habit]:
    """Those that would lose credit, by how much."""
    losses = [(one.share * (one.taken_share or 0), one) for one in habits]
    return [one for loss, one in sorted(losses, key=lambda pair: -round(pair[0], 9)) if loss > ROUNDING]


def _examples(moved: QuerySet[Effect], kinds: Sequence[str]) -> list[ShadowExample]:
    """For each costly habit the group where it loses most, then those that move most. Each is of another task.

    Groups in which another passer gains are preferred, since they show what GAGAR prefers.
    """
    pairs, wanted = moved.filter(group__passed__gt=1), kinds[: 2 * MAX_EXAMPLES]
    contrasts = pairs.filter(Exists(PaidHabit.objects.filter(effect=OuterRef("pk"), taken__lt=-ROUNDING)))
    pairs = contrasts if contrasts.exists() else pairs
    rows = PaidHabit.objects.filter(effect__in=pairs, kind__in=wanted, taken__gt=ROUNDING)
    worst = rows.order_by("kind", "-taken", "-effect__group_id").distinct("kind")
    by_habit = worst.values_list("effect__group", "effect__group__task", "kind")
    by_size = pairs.order_by("-moved", "-group_id").values_list("group", "group__task")[: 10 * MAX_EXAMPLES]
    chosen: dict[str, ShadowExample] = {}
    for group, task, kind in sorted(by_habit, key=lambda row: wanted.index(row[2])):
        chosen.setdefault(task, ShadowExample(group_id=group, habit=kind))
    for group, task in by_size:
        chosen.setdefault(task, ShadowExample(group_id=group, habit=None))
    return list(chosen.values())[:MAX_EXAMPLES]
