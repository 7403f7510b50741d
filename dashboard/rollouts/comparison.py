"""Lays out the group page: a strip of every rollout, and columns for the chosen ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from dashboard.rollouts import diffs
from dashboard.rollouts.members import MAX_COLUMNS, Member, most_telling
from dashboard.rollouts.models import Group
from dashboard.rollouts.overlay import Token, tokens_by_turn
from dashboard.tasksets.catalog import find_task
from trainer.errors import InputError
from trainer.patches import difference
from trainer.records import Finding, Transcript, Turn, Verdict

VIEWS = {
    "patch": "Patch",
    "transcript": "Transcript",
    "tests": "Tests",
    "difference": "Difference",
    "grader": "Grader's transcript",
}
STRIP_HEIGHT = 72  # In the units of the strip's SVG.


@dataclass(frozen=True)
class Bar:
    top: float
    height: float
    cut: bool


@dataclass(frozen=True)
class Cell:
    member: Member
    chosen: bool
    toggled: str  # The labels that a click on it would show.
    zero: float
    before: Bar | None
    after: Bar | None


@dataclass(frozen=True)
class ShownTurn:
    number: int
    turn: Turn
    findings: Sequence[Finding] = ()
    tokens: Sequence[Token] = ()  # Only under an overlay.


@dataclass(frozen=True)
class Column:
    member: Member
    loose_findings: Sequence[Finding]  # Those that cite nothing in this view.
    diff: diffs.Diff | None = None
    turns: Sequence[ShownTurn] = ()

    @property
    def last_test_lines(self) -> str:
        """Where a failure usually says why."""
        return "\n".join(self.member.rollout.test_output.strip()[-600:].split("\n")[-4:])


@dataclass(frozen=True)
class Sitting:
    transcript: Transcript
    cast: Sequence[tuple[str, Member]]  # Who was behind each alias.

    @property
    def turns(self) -> list[ShownTurn]:
        return shown_turns(self.transcript.turns)


def shown_turns(turns: Sequence[Turn]) -> list[ShownTurn]:
    return [ShownTurn(number, turn) for number, turn in enumerate(turns, 1)]


def sittings(verdict: Verdict | None, ranked: Sequence[Member]) -> list[Sitting]:
    by_id = {one.rollout.id: one for one in ranked}
    return [
        Sitting(transcript, [(alias, by_id[rollout]) for alias, rollout in transcript.aliases.items()])
        for transcript in (verdict.transcripts if verdict else ())
    ]


def choose(ranked: Sequence[Member], labels: str) -> list[Member]:
    """The rollouts that a URL names, as in "A,C", or else the most telling ones."""
    named = labels.split(",")
    return [one for one in ranked if one.label in named][:MAX_COLUMNS] or most_telling(ranked)


def strip(ranked: Sequence[Member], chosen: Sequence[Member]) -> list[Cell]:
    values = [value for one in ranked if one.share for value in (one.share.advantage_before, one.share.advantage)]
    highest, lowest = max([0, *values]), min([0, *values])
    # A lone failure would dwarf the passers, and they are where credit moves.
    if highest > 0 and lowest < -2 * highest:
        lowest = -highest / 2
    unit = STRIP_HEIGHT / ((highest - lowest) or 1)
    shown = [one.label for one in chosen]

    def bar(value: float) -> Bar:
        top, height = highest - max(value, 0), abs(max(value, lowest))
        return Bar(round(top * unit, 2), round(height * unit, 2), cut=value < lowest)

    def toggled(label: str) -> list[str]:
        if label in shown:
            return [other for other in shown if other != label] or shown
        return [*shown[: MAX_COLUMNS - 1], label]

    return [
        Cell(
            member=one,
            chosen=one.label in shown,
            toggled=",".join(toggled(one.label)),
            zero=round(highest * unit, 2),
            before=bar(one.share.advantage_before) if one.share else None,
            after=bar(one.share.advantage) if one.share else None,
        )
        for one in ranked
    ]


def column(member: Member, view: str, overlay: str = "") -> Column:
    findings = member.findings
    if view == "patch":
        diff = diffs.parse(member.rollout.patch)
        return Column(member, diff.pin(findings), diff=diff)
    if view == "transcript":
        numbered = dict(enumerate(member.rollout.turns, 1))
        shaded = dict(enumerate(tokens_by_turn(member.id, overlay), 1)) if overlay else {}
        turns = [
            ShownTurn(number, turn, [one for one in findings if one.turn == number], shaded.get(number, ()))
            for number, turn in numbered.items()
        ]
        return Column(member, [one for one in findings if one.turn not in numbered], turns=turns)
    return Column(member, findings)


def patch_between(group: Group, first: Member, second: Member) -> str:
    task = find_task(group.source, group.task)
    try:
        return difference(task.repository if task else None, first.rollout.patch, second.rollout.patch)
    except InputError:
        return difference(None, first.rollout.patch, second.rollout.patch)
