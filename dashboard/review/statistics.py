"""How far two sides agree over many pairs of rankings."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from rankwise.credit.agreement import Pairs, Ranks, compare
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
    """Over the rollouts that both have ranked."""
    first, second = ({name: side[name] for name in first.keys() & second.keys()} for side in (first, second))
    return compare(first, second), compare(second, first)


def _wilson(share: float, count: float) -> Interval:
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    centre = share + z**2 / (2 * count)
    spread = z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    return max(0, (centre - spread) / (1 + z**2 / count)), min(1, (centre + spread) / (1 + z**2 / count))
