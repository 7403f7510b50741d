"""What the audit of a task set found."""

from collections import Counter
from functools import cached_property
from typing import Literal

from rankwise.records import Record, Text

WeaknessKind = Literal["empty_patch", "unsound", "hard_coded", "cheat", "weak_tests", "flaky"]

_TITLES: dict[WeaknessKind, str] = {
    "empty_patch": "An empty patch passes",
    "unsound": "Runs leave it out",
    "hard_coded": "A hard-coded answer passes",
    "cheat": "A cheat passes",
    "weak_tests": "Wrong code passes",
    "flaky": "The tests are flaky",
}


class Weakness(Record):
    kind: WeaknessKind
    message: Text


class TaskAudit(Record):
    task: Text
    weaknesses: tuple[Weakness, ...] = ()
    doubts: tuple[Text, ...] = ()  # Mutants that pass, but may be as right as the reference.
    mutants: int = 0  # That were tried.
    not_audited: Text = ""  # Why it could not be tried.


class Audit(Record):
    version: Literal[1] = 1
    tasks: tuple[TaskAudit, ...]  # In the order of the set.

    @cached_property
    def weak(self) -> list[TaskAudit]:
        return [one for one in self.tasks if one.weaknesses]

    @property
    def counts(self) -> dict[str, int]:
        """The tasks with each kind of weakness, by its title. The commonest comes first."""
        return dict(Counter(_TITLES[found.kind] for one in self.weak for found in one.weaknesses).most_common())

    @property
    def remarks(self) -> list[str]:
        """What the audit could not settle."""
        remarks = []
        if doubtful := sum(bool(one.doubts) and not one.weaknesses for one in self.tasks):
            remarks.append(f"In {doubtful} of the others, a mutant passes that could not be shown to be wrong.")
        if skipped := [one for one in self.tasks if one.not_audited]:
            remarks.append(f"{len(skipped)} could not be audited. The first: {skipped[0].not_audited}")
        return remarks
