"""Raises alerts for runs that have changed. Each kind is raised once in an attempt, however many workers look."""

from collections.abc import Iterator

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from dashboard.alerts import rules
from dashboard.alerts.models import Watch, Webhook
from dashboard.formats import percent
from dashboard.metrics import storage
from dashboard.runs.models import Run, Status
from dashboard.search import saved


def look_at_changed_runs() -> None:
    seen = Q(watch__cursor=F("cursor"), watch__status=F("status"))
    for run in Run.objects.exclude(pk__in=Run.objects.filter(seen)):
        look_at(run)


@transaction.atomic
def look_at(run: Run) -> None:
    watch, _ = Watch.objects.select_for_update().get_or_create(run=run)
    found = [
        *rules.not_finite(storage.read(run, after=watch.cursor)),
        *rules.trends(storage.read(run, rules.KEYS)),
        *_crossings(run),
        *_ending(run),
    ]
    send_at = timezone.now() if Webhook.objects.exists() else None
    for kind, message in found:
        # The page says how a run ended in its heading already.
        values = {"step": run.step, "message": message, "send_at": send_at, "dismissed": kind == "ended"}
        run.alerts.get_or_create(attempt=run.attempt, kind=kind, defaults=values)
    watch.cursor, watch.status = run.cursor, run.status
    watch.save()


def _crossings(run: Run) -> Iterator[tuple[str, str]]:
    """The newest step of a run that is going on may be only partly stored, so it waits for the step's points."""
    for search in run.searches.filter(threshold__isnull=False):
        curve = saved.curve(search)
        whole = [(step, share) for step, share in zip(curve.steps, curve.shares, strict=True) if step <= run.step]
        if over := [(step, share) for step, share in whole if share >= (search.threshold or 1)]:
            yield (
                f"search {search.pk}",
                f"“{search}” matched {percent(over[0][1])} of the rollouts of step {over[0][0]}.",
            )


def _ending(run: Run) -> Iterator[tuple[str, str]]:
    if run.status in (Status.FINISHED, Status.STOPPED, Status.FAILED) or (run.status == Status.PAUSED and run.cause):
        yield "ended", f"It {run.status} at step {run.step}. {run.cause}".strip()
