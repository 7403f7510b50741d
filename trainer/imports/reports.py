"""What an import has to tell a person."""

from dataclasses import dataclass, field
from typing import Any

from rankwise.errors import InputError
from rankwise.records import Group, encodable
from trainer.records.wording import counted

MAX_PROBLEMS = 1000  # The rest are only counted.


class NothingReadError(InputError):
    """None of the files holds a rollout or a point."""


@dataclass
class ImportReport:
    """What one call to `Spool.read` met."""

    formats: dict[str, None] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    problem_count: int = 0
    ignored: list[str] = field(default_factory=list)  # Files in a folder or an archive that hold something else.
    copies: list[str] = field(default_factory=list)  # Files that repeat another file's rollouts.

    def note(self, problem: object) -> None:
        self.problem_count += 1
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(encodable(str(problem)))

    def note_once(self, problem: str) -> None:
        if encodable(problem) not in self.problems:
            self.note(problem)

    def note_copy(self, file: str) -> None:
        if len(self.copies) < MAX_PROBLEMS and file not in self.copies:
            self.copies.append(file)

    def remarks(self) -> list[str]:
        """Sentences on what was passed over without being a problem."""
        remarks = []
        if self.ignored:
            files = counted(len(self.ignored), "file")
            remarks.append(f"Passed over {files} of another kind, such as {self.ignored[0]}")
        if self.copies:
            more = f" and {counted(len(self.copies) - 1, 'more file')}" if len(self.copies) > 1 else ""
            remarks.append(f"Rollouts in {self.copies[0]}{more} that another file also holds count only once.")
        return remarks

    def check_not_empty(self) -> None:
        if not self.formats:
            raise NothingReadError("\n".join(self.problems[:5]) or "Found no rollouts and no curves.")


@dataclass
class Summary:
    """What an import's files hold, whether or not it was stored before."""

    report: ImportReport = field(default_factory=ImportReport)
    groups: int = 0
    rollouts: int = 0
    passed: int = 0
    unlabelled: int = 0
    points: int = 0  # Without aliases.

    def count(self, group: Group) -> None:
        self.groups += 1
        self.rollouts += len(group.rollouts)
        self.passed += len(group.passers)
        self.unlabelled += sum(rollout.outcome == "unlabelled" for rollout in group.rollouts)

    def as_json(self) -> dict[str, Any]:
        counts = {name: value for name, value in vars(self).items() if name != "report"}
        return counts | vars(self.report) | {"formats": list(self.report.formats)}

    def __str__(self) -> str:
        parts = []
        if self.groups:
            labels = f"{self.passed:,} passed" + (f", {self.unlabelled:,} unlabelled" if self.unlabelled else "")
            parts.append(f"{counted(self.rollouts, 'rollout')} in {counted(self.groups, 'group')} ({labels})")
        if self.points:
            parts.append(counted(self.points, "point"))
        return f"Read {' and '.join(parts) or 'nothing'}, as {', '.join(self.report.formats) or 'no known format'}."


def say_added(rollouts: int, points: int) -> str:
    """Empty if there are none of either."""
    added = " and ".join(counted(count, noun) for noun, count in (("rollout", rollouts), ("point", points)) if count)
    return added and f"Added {added}."
