"""Stores what a job reports, and sums it up."""

from collections import Counter
from dataclasses import asdict

from dashboard.jobs import effects
from dashboard.jobs.changes import Change
from dashboard.jobs.models import Effect, PaidHabit, Regrade
from dashboard.metrics import storage
from dashboard.rollouts.models import Group
from dashboard.runs.models import Run
from dashboard.tasksets import rubrics
from rankwise.records import Credit, Record, Verdict
from trainer.records.events import Regraded, RubricWritten
from trainer.reporting.metrics import evaluation_figures

MAX_CAUSES = 3


def store_regrade(job: Run, regraded: Regraded) -> None:
    """The latest verdict stands, after a fallback that was tried again or another exam of a grader that is taught."""
    group, verdict = Group.objects.get(pk=regraded.case), regraded.verdict
    before = effects.baseline(group.credit, regraded.credit)
    shifts = (share.advantage - before[rollout] for rollout, share in regraded.credit.shares.items())
    change, fell_back = Change.of(group.verdict, regraded), regraded.credit.grading == "fallback"
    values = {
        "verdict_json": verdict.model_dump_json() if verdict else "",
        "credit_json": regraded.credit.model_dump_json(),
        "error": fell_back,
        "cause": regraded.failure.error if regraded.failure else "",
        "shift": 0 if fell_back else round(sum(map(abs, shifts)) / 2, 9),
        "disputed": change.with_record.differing > 0,
        "change_json": change.model_dump_json(),
    }
    Regrade.objects.update_or_create(job=job, group=group, defaults=values)
    if verdict and job.is_grading_job:
        job.effect_set.filter(group=group).delete()
        store_effect(job.pk, group, verdict, regraded.credit)


def store_effect(source_id: int, group: Group, verdict: Verdict, proposed: Credit) -> None:
    """As in the method, only a group with both passes and failures counts."""
    if group.kind == "mixed":
        columns = asdict(effects.impact_of(group.credit, verdict, proposed))
        habits = columns.pop("habits")
        effect = Effect.objects.create(source_id=source_id, group=group, **columns)
        PaidHabit.objects.bulk_create(PaidHabit(effect=effect, kind=kind, **pay) for kind, pay in habits.items())


def store_rubric(job: Run, written: RubricWritten) -> None:
    group = Group.objects.only("source", "task").get(pk=written.case)
    rubrics.offer(group.source, group.task, written.rubric, job)


class Totals(Record):
    groups: int
    fallbacks: int
    shifted: int  # Groups whose advantages would move.
    change: Change
    causes: dict[str, int]  # The commonest reasons for a fallback, each with its number of groups.

    @property
    def judged(self) -> int:
        return self.groups - self.fallbacks


def totals(job: Run) -> Totals:
    rows = list(job.regrade_set.only("job", "error", "cause", "shift", "change_json"))
    return Totals(
        groups=len(rows),
        fallbacks=sum(row.error for row in rows),
        shifted=sum(row.shift > 0 for row in rows),
        change=Change.total(row.change for row in rows),
        causes=dict(Counter(row.cause for row in rows if row.cause).most_common(MAX_CAUSES)),
    )


def figures_of(job: Run) -> dict[str, float]:
    """An evaluation job's avg@k and pass@k. Empty until it has finished."""
    values = {key: float(points["value"][-1]) for key, points in storage.read(job).items()}
    return evaluation_figures(values, job.run_config.evaluation.samples)
