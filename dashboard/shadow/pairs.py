"""The two passers of a group that GAGAR would treat most differently."""

from dataclasses import dataclass, replace

from dashboard.jobs.effects import ROUNDING, baseline, habit_of, losses
from dashboard.jobs.models import Regrade
from dashboard.rollouts import listings
from dashboard.rollouts.members import Member, members, shown_credit
from dashboard.rollouts.models import Group
from dashboard.shadow.habits import title_of


@dataclass(frozen=True)
class Side:
    member: Member
    change: float | None  # Of its credit, as a share of that credit. None if it had none.

    @property
    def habits(self) -> list[str]:
        return [title_of(kind) for kind in dict.fromkeys(map(habit_of, self.member.findings))]

    @property
    def body(self) -> listings.Body:
        """Its patch with the findings, but no place for comments."""
        return replace(listings.of_member(self.member, "patch"), member=None)


def pair_of(group: Group, regrade: Regrade | None, habit: str) -> list[Side]:
    """The best passer, and the one that would lose most, of those with the habit if any has it."""
    credit = shown_credit(group, regrade)
    passers = [one for one in members(group, regrade) if one.rollout.passed and one.share]
    if not (credit and passers):
        return []
    before, lost = baseline(group.credit, credit), losses(group.credit, credit)
    guilty = [one for one in passers if habit in map(habit_of, one.findings)]
    worse = max(reversed(guilty or passers), key=lambda one: lost[one.rollout.id])
    better = [one for one in passers if one is not worse][:1]
    return [
        Side(one, round(-lost[one.rollout.id] / had, 9) if (had := before[one.rollout.id]) > ROUNDING else None)
        for one in (*better, worse)
    ]
