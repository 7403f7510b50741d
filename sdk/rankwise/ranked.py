"""What ranking a group gives its caller."""

from statistics import fmean

from rankwise.records import Finding, Graded, Share

_NO_PASSER = "Nothing passed, so nothing was ranked. A candidate passes with a reward of at least 1, or `passed=True`."


class Ranked(Graded):
    """A graded group. Every list is in the order in which the candidates were given."""

    @property
    def advantages(self) -> list[float]:
        """They sum to 0. A candidate without a reward gets 0."""
        return [share.advantage if share else 0.0 for share in self._shares]

    @property
    def ranks(self) -> list[int | None]:
        """1 is best, and ties share a rank. Only a passer has one."""
        return [share.rank if share else None for share in self._shares]

    @property
    def findings(self) -> list[tuple[Finding, ...]]:
        assessments = self.verdict.assessments if self.verdict else {}
        return [assessments[one.id].findings if one.id in assessments else () for one in self.group.rollouts]

    @property
    def rewards(self) -> list[float]:
        """For a trainer that only subtracts the group's mean: they give these advantages, and keep the mean reward."""
        mean = fmean([one.reward for one in self.group.scorable] or [0])
        return [advantage + mean for advantage in self.advantages]

    @property
    def note(self) -> str:
        """What the grader could not check, and why."""
        if self.group.kind == "all_fail":
            return _NO_PASSER
        return self.verdict.note if self.verdict else ""

    @property
    def error(self) -> str:
        """Why the grader gave no usable verdict. The advantages are then the rewards minus their mean."""
        return self.verdict.error if self.verdict else ""

    def __repr__(self) -> str:
        advantages = [round(advantage, 4) for advantage in self.advantages]
        said = "".join(f", {name}={text!r}" for name, text in (("note", self.note), ("error", self.error)) if text)
        return f"Ranked(advantages={advantages}, ranks={self.ranks}{said})"

    def __str__(self) -> str:
        """A table with a row for each candidate, and its findings below it."""
        lines = ["candidate  reward  rank  advantage"]
        for one, rank, advantage, findings in zip(
            self.group.rollouts, self.ranks, self.advantages, self.findings, strict=True
        ):
            reward = f"{one.reward:.4g}" if one.is_scored else "-"
            lines.append(f"{one.id:>9}  {reward:>6}  {rank or '-':>4}  {advantage:>+9.3f}")
            lines += [" " * 11 + _in_words(finding) for finding in findings]
        lines += filter(None, [self.note, self.error and f"Not graded. {self.error}"])
        # A model wrote parts of it, and must not steer the terminal.
        return "\n".join("".join(char if char.isprintable() else " " for char in line) for line in lines)

    @property
    def _shares(self) -> list[Share | None]:
        return [self.credit.shares.get(one.id) for one in self.group.rollouts]


def _in_words(finding: Finding) -> str:
    place = f" ({finding.place})" if finding.path or finding.turn else ""
    return f"{finding.kind}{place}: {finding.message}"
