"""People's rankings: storing one, and the order that several of them make together."""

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
    if len(given) < min(2, len(passers)):
        raise InputError("Rank at least two of the passers.")
    return Ranking.objects.update_or_create(group=group, author=author, defaults={"order": order})[0]


def consensus(rankings: Iterable[Ranking]) -> dict[str, float]:
    """Each rollout's mean rank. Only rankings of the same rollouts can be merged, so the widest ones count."""
    given = [ranking.ranks for ranking in rankings]
    widest = max(given, key=len, default={})
    return {name: fmean(ranks[name] for ranks in given if ranks.keys() == widest.keys()) for name in widest}
