"""People's rankings: what they rank, storing one, and the order that several of them make together."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from django.db import transaction

from dashboard.accounts.models import User
from dashboard.review import blindness
from dashboard.review.models import Ranking, Sight
from dashboard.rollouts.models import Group, Rollout
from rankwise.errors import InputError


def candidates(group: Group, person: User) -> list[list[Rollout]]:
    """The passers, in this person's own shuffle. Those that wrote and did exactly the same are one candidate."""
    alike = defaultdict(list)
    for rollout in group.rollouts.filter(outcome="passed"):
        alike[_work(rollout)].append(rollout)
    return random.Random(f"{person.pk} {group.pk}").sample(list(alike.values()), len(alike))


def with_a_choice(group_ids: Sequence[int]) -> list[int]:
    """Those of the groups that have two or more candidates, in the same order."""
    works = defaultdict[int, set[int]](set)
    for rollout in Rollout.objects.filter(group__in=group_ids, outcome="passed").iterator(chunk_size=100):
        if len(works[rollout.group_id]) < 2:
            works[rollout.group_id].add(hash(_work(rollout)))
    return [group for group in group_ids if len(works[group]) > 1]


def _work(rollout: Rollout) -> str:
    return rollout.record.model_dump_json(include={"patch", "turns"})


@transaction.atomic
def rank(group: Group, order: Sequence[Sequence[int]], author: User) -> Ranking:
    """Stores a ranking. It replaces only one made in sight of the verdict, and sending it twice changes nothing."""
    _check(group, order)
    Group.objects.select_for_update(no_key=True).only("pk").get(pk=group.pk)
    last = group.rankings.filter(author=author).last()
    if last and list(map(set, last.order)) == list(map(set, order)):
        return last
    sight = blindness.next_sight(group, author)
    return Ranking.objects.update_or_create(group=group, author=author, sight=sight, defaults={"order": order})[0]


@transaction.atomic
def withdraw(group: Group, author: User) -> bool:
    """Whether there was a ranking. The person's next one cannot be blind."""
    deleted, _ = group.rankings.filter(author=author).delete()
    if deleted:
        blindness.mark_shown(author, [group.pk], Sight.SEEN)
    return bool(deleted)


def latest(rankings: Iterable[Ranking]) -> list[Ranking]:
    """Each person's last ranking of a group."""
    return list({ranking.author_id: ranking for ranking in sorted(rankings, key=lambda one: one.pk)}.values())


def consensus(rankings: Iterable[Ranking]) -> dict[str, float]:
    """Each rollout's mean rank. Only rankings of the same rollouts can be merged, so the widest ones count."""
    given = [ranking.ranks for ranking in latest(rankings)]
    widest = max(given, key=len, default={})
    return {name: fmean(ranks[name] for ranks in given if ranks.keys() == widest.keys()) for name in widest}


def _check(group: Group, order: Sequence[Sequence[int]]) -> None:
    passers = list(group.rollouts.filter(outcome="passed").values_list("pk", flat=True))
    given = [pk for tie in order for pk in tie]
    if strangers := [pk for pk in given if pk not in passers]:
        raise InputError(f"Rollout {strangers[0]} is not among the passers of group {group.pk}, which are {passers}.")
    if len(set(given)) < len(given):
        raise InputError(f"Rollout {max(given, key=given.count)} is ranked twice.")
    if not given or not all(order):
        raise InputError("Give lists of rollout ids, best first, and no empty one.")
    if len(given) < min(2, len(passers)):
        raise InputError("Rank at least two of the passers.")
