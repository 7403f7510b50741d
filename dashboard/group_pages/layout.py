"""Lays out the group page: a strip of every rollout, and columns for the chosen ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from dashboard.rollouts import listings
from dashboard.rollouts.members import MAX_COLUMNS, Member, most_telling
from dashboard.rollouts.models import Group
from dashboard.tasksets.catalog import find_task
from rankwise.diffs import difference
from rankwise.errors import InputError
from rankwise.records import Transcript, Verdict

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
class GradingSession:
    transcript: Transcript
    cast: Sequence[tuple[str, Member]]  # Who was behind each alias.
    body: listings.Body


def sessions(verdict: Verdict | None, ranked: Sequence[Member]) -> list[GradingSession]:
    by_id = {one.rollout.id: one for one in ranked}
    found = []
    for number, transcript in enumerate(verdict.transcripts if verdict else (), 1):
        cast = [(alias, by_id[rollout]) for alias, rollout in transcript.aliases.items()]
        found.append(GradingSession(transcript, cast, listings.of_grader(number, transcript)))
    return found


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


def difference_body(group: Group, first: Member, second: Member) -> listings.Body:
    return listings.of_difference(first, second, patch_between(group, first, second))


def patch_between(group: Group, first: Member, second: Member) -> str:
    task = find_task(group.source, group.task)
    try:
        return difference(task.repository if task else None, first.rollout.patch, second.rollout.patch)
    except InputError:
        return difference(None, first.rollout.patch, second.rollout.patch)
