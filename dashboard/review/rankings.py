"""People's rankings: storing one, and the order that several of them make together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from dashboard.accounts.models import User
from dashboard.review.models import Ranking
from dashboard.rollouts.models import Group
from trainer.errors import InputError


def rank(group: Group, order: Sequence[Sequence[int]], author: User) -> Ranking:
    """It replaces the person's earlier ranking of the group."""
    passers = list(group.rollouts.filter(outcome="passed").values_list("pk", flat=True))
    given = [pk for tie in order for pk in tie]
    if strangers := [pk for pk in given if pk not in passers]:
        raise InputError(f"Rollout {strangers[0]} is not among the passers of group {group.pk}, which are {passers}.")
    if len(set(given)) < len(given):
        raise InputError(f"Rollout {max(given, key=given.count)} is ranked twice.")
    if not given or not all(order):
        raise InputError("Give lists of rollout ids, best first, and no empty one.")
    return Ranking.objects.update_or_create(group=group, author=author, defaults={"order": order})[0]


def consensus(rankings: Iterable[Ranking]) -> dict[str, float]:
    """Each rollout's mean rank among the people who ranked it."""
    ranks = defaultdict(list)
    for ranking in rankings:
        for name, given in ranking.ranks.items():
            ranks[name].append(given)
    return {name: fmean(given) for name, given in ranks.items()}
