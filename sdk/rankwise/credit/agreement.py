"""How far two rankings of the same rollouts agree, counted in pairs."""

from collections.abc import Mapping
from itertools import combinations, groupby
from typing import Any

from typing_extensions import Self

from rankwise.credit.tiers import standings
from rankwise.records import Record, Verdict
from rankwise.settings import CreditConfig

Ranks = Mapping[str, float]  # By rollout id. Lower is better.


class Pairs(Record):
    """The pairs that a reference orders strictly, by what another ranking does with them. They add up over groups."""

    same: int = 0
    opposite: int = 0
    undecided: int = 0  # Tied, or not ranked at all.

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: count + getattr(other, name) for name, count in self})

    @property
    def total(self) -> int:
        return self.same + self.opposite + self.undecided

    @property
    def differing(self) -> int:
        return self.opposite + self.undecided

    @property
    def agreement(self) -> float | None:
        """An undecided pair is a miss."""
        return self.same / self.total if self.total else None

    @property
    def correlation(self) -> float | None:
        """Somers' D: from -1 for the opposite order to 1 for the same."""
        return (self.same - self.opposite) / self.total if self.total else None


def compare(reference: Ranks, other: Ranks) -> Pairs:
    same = opposite = undecided = 0
    for better, worse in combinations(sorted(reference, key=reference.__getitem__), 2):
        if reference[better] == reference[worse]:
            continue
        if better not in other or worse not in other or other[better] == other[worse]:
            undecided += 1
        elif other[better] < other[worse]:
            same += 1
        else:
            opposite += 1
    return Pairs(same=same, opposite=opposite, undecided=undecided)


def ties_by(merits: Mapping[str, Any]) -> tuple[tuple[str, ...], ...]:
    """A verdict's ranking, from a value for each rollout that is lower for the better."""
    return tuple(tuple(tie) for _, tie in groupby(sorted(merits, key=merits.__getitem__), key=merits.__getitem__))


def ranks_of(verdict: Verdict) -> dict[str, int]:
    """The order that credit follows: tiers first, and hacks last. Empty for an unusable verdict."""
    if verdict.error:
        return {}
    placed = standings(verdict, CreditConfig())
    return {rollout: placed[rollout].rank if rollout in placed else len(placed) + 1 for rollout in verdict.assessments}
