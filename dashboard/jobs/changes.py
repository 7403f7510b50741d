"""What a re-grade would change in one group, and what the order of the candidates did to it."""

from collections.abc import Iterable
from typing import Self

from rankwise.credit.agreement import Pairs, compare, ranks_of
from rankwise.records import Record, Verdict
from trainer.records.events import Regraded


class Change(Record):
    """Every field adds up over groups."""

    ranks_moved: int = 0  # Passers whose rank differs from the training record's.
    ranked: int = 0
    counterexamples: int = 0
    with_record: Pairs = Pairs()  # The pairs that the training record orders.
    with_mirror: Pairs = Pairs()  # The pairs that the first session orders, in the second.
    with_position: Pairs = Pairs()  # All pairs of both sessions. "Same" is a win for the one shown first.

    @classmethod
    def of(cls, recorded: Verdict | None, regraded: Regraded) -> Self:
        old, new, mirror = (ranks_of(one) if one else {} for one in (recorded, regraded.verdict, regraded.mirrored))
        both = [one for one in (regraded.verdict, regraded.mirrored) if one and new and mirror]
        return cls(
            ranks_moved=sum(rank != old[rollout] for rollout, rank in new.items() if rollout in old),
            ranked=len(new.keys() & old.keys()),
            counterexamples=count_counterexamples(regraded.verdict) if regraded.verdict else 0,
            with_record=compare(old, new) if new else Pairs(),
            with_mirror=compare(new, mirror) if mirror else Pairs(),
            with_position=sum((compare(_positions(one), ranks_of(one)) for one in both), Pairs()),
        )

    @classmethod
    def total(cls, changes: Iterable[Self]) -> Self:
        sums = dict(cls())
        for change in changes:
            sums = {name: sums[name] + value for name, value in change}
        return cls(**sums)

    @property
    def first_wins(self) -> float | None:
        """Of the pairs that were put in order, the share won by the one shown first. Without bias it is a half."""
        decided = self.with_position.same + self.with_position.opposite
        return self.with_position.same / decided if decided else None


def count_counterexamples(verdict: Verdict) -> int:
    by_rollout = [*(one.findings for one in verdict.assessments.values()), *verdict.unmet.values()]
    return sum(finding.counterexample is not None for findings in by_rollout for finding in findings)


def _positions(verdict: Verdict) -> dict[str, int]:
    shown = (rollout for session in verdict.transcripts for rollout in session.aliases.values())
    return {rollout: place for place, rollout in enumerate(shown) if rollout in verdict.assessments}
