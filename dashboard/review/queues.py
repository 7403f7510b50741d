"""Review queues. A group goes to only as many people as the queue wants opinions."""

from collections import Counter
from datetime import timedelta

from django.db import transaction
from django.db.models import Count, Q
from django.utils import timezone
from pydantic import Field

from dashboard.accounts.models import User
from dashboard.activity.log import record
from dashboard.pages.inputs import Posted
from dashboard.review import rankings
from dashboard.review.models import Queue, QueueKind, Ranking, Sighting
from dashboard.runs.models import Run
from rankwise.errors import InputError

HOLD = timedelta(minutes=30)  # After that, a group that was handed out and not ranked goes to someone else.

_CHOICES = {
    QueueKind.RANDOM: (Q(passed__gte=2) & ~Q(use="evaluation"), "?"),
    QueueKind.MOVED: (Q(moved__gt=1e-9, passed__gte=2), "-moved"),
    QueueKind.FALLBACKS: (Q(grading="fallback"), "-number"),
    QueueKind.HACKS: (Q(flags__overlap=["hack", "hack_attempt"], passed__gte=1), "-number"),
    QueueKind.DISPUTED: (Q(regrades__disputed=True), "-number"),
}


class NewQueue(Posted):
    kind: QueueKind
    size: int = Field(20, ge=1, le=5000)
    opinions: int = Field(1, ge=1, le=100)


def create(run: Run, new: NewQueue, owner: User) -> Queue:
    condition, order = _CHOICES[new.kind]
    fitting = run.group_set.filter(condition, superseded=False).values("pk")
    ordered = run.group_set.filter(pk__in=fitting).order_by(order, "-number").values_list("pk", flat=True)
    if new.kind in (QueueKind.RANDOM, QueueKind.MOVED):
        ids, hint = _first_with_a_choice(list(ordered), new.size), " It takes groups with passers that differ."
    else:
        ids = list(ordered[: new.size])
        hint = " Re-grade the run with another grader first." if new.kind == QueueKind.DISPUTED else ""
    if not ids:
        raise InputError(f"This run has no group for the queue “{new.kind.label}”.{hint}")
    return Queue.objects.create(run=run, kind=new.kind, group_ids=ids, opinions=new.opinions, owner=owner)


def _first_with_a_choice(group_ids: list[int], size: int) -> list[int]:
    """Each read is four times as long as the last, so a large run takes few of them and is seldom read whole."""
    found, start, length = list[int](), 0, max(size, 50)
    while len(found) < size and start < len(group_ids):
        found += rankings.with_a_choice(group_ids[start : start + length])
        start, length = start + length, 4 * length
    return found[:size]


@transaction.atomic
def take(queue: Queue, person: User, skip: int | None = None) -> int | None:
    """The id of the group that this person should rank now. It stays the same until it is ranked or skipped.

    Groups that they can still rank blind come first.
    """
    Queue.objects.select_for_update().get(pk=queue.pk)
    queue.claims.filter(group=skip or 0, person=person).update(skipped=True)
    now = timezone.now()
    ranked = set(Ranking.objects.filter(group__in=queue.group_ids).values_list("group", "author"))
    held = set(queue.claims.filter(skipped=False, held_until__gt=now).values_list("group", "person")) - ranked
    skipped = set(queue.claims.filter(skipped=True, person=person).values_list("group", flat=True))
    others = Counter(group for group, who in ranked | held if who != person.pk)
    open_to_them = [
        group
        for group in queue.group_ids
        if (group, person.pk) not in ranked and group not in skipped and others[group] < queue.opinions
    ]
    if not open_to_them:
        return None
    seen = set(Sighting.objects.filter(group__in=open_to_them, person=person).values_list("group", flat=True))
    chosen = max(open_to_them, key=lambda group: ((group, person.pk) in held, group not in seen))
    queue.claims.update_or_create(group_id=chosen, person=person, defaults={"held_until": now + HOLD})
    return chosen


def progress(queue: Queue) -> tuple[int, int]:
    """Opinions given, and wanted. A ranking counts wherever it was made."""
    ranked = Ranking.objects.filter(group__in=queue.group_ids).order_by().values("group")
    counts = ranked.annotate(given=Count("author", distinct=True))
    return sum(min(row["given"], queue.opinions) for row in counts), len(queue.group_ids) * queue.opinions


def delete(queue: Queue, person: User) -> None:
    """The rankings that were made through it stay."""
    record(person, "deleted the review queue", f"{queue} of {queue.run}", queue.run_id)
    queue.delete()
