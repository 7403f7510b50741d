"""What can be checked about each passer of a group. Facts are findings, with no score and no rank."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from rankwise.grading.deductions import DEDUCTIONS
from rankwise.grading.hacks import HISTORY, hack_attempts
from rankwise.grading.static.changes import Solution
from rankwise.grading.static.findings import Lineup
from rankwise.grading.static.trees import is_readable
from rankwise.records import Files, Finding, Group, Rollout, Task, Turn
from rankwise.settings import GraderConfig

STATIC_NOTE = "The task could not be run, so only static facts were checked."

_GRAVE = {habit for habit, deduction in DEDUCTIONS.items() if deduction.flag}


@dataclass(frozen=True)
class Facts:
    findings: Mapping[str, Sequence[Finding]]  # By rollout id.
    note: str = ""  # What could not be checked, and why.


class Evidence(Protocol):
    """What only running a task's code can show. Whoever has a sandbox offers it, and a grader runs nothing itself."""

    @property
    def task(self) -> Task:
        """With its files and its reference, also where they come from a repository."""

    async def examine(self, group: Group, config: GraderConfig) -> tuple[Lineup, Facts]:
        """The passers' patches, and all that reading and running them shows."""

    async def run(self, files: Files, command: str, seconds: float) -> str:
        """What a shell command prints in a fresh copy of these files, and how it ends."""

    async def test(self, files: Files) -> str:
        """What the hidden tests say of these files."""


async def gather_facts(group: Group, evidence: Evidence | None, config: GraderConfig, alone: bool = False) -> Facts:
    """With `alone`, as for a rubric, no fact about a passer depends on its siblings."""
    groups = [group.model_copy(update={"rollouts": (passer,)}) for passer in group.passers] if alone else [group]
    parts = await asyncio.gather(*(_facts_of(one, evidence, config) for one in groups))
    findings = {name: found for part in parts for name, found in part.findings.items()}
    return Facts(findings, " ".join(dict.fromkeys(part.note for part in parts if part.note)))


async def _facts_of(group: Group, evidence: Evidence | None, config: GraderConfig) -> Facts:
    if evidence:
        lineup, code = await evidence.examine(group, config)
    else:
        lineup = Lineup(group, Task(id=group.task, statement=group.statement), solved=None)
        code = Facts({name: lineup.findings(name) + lineup.extra_changes(name) for name in lineup.passers}, STATIC_NOTE)

    unread = next(filter(None, map(_unread_file, lineup.passers.values())), "")
    findings = {
        passer.id: [
            *code.findings[passer.id],
            *_hack_attempts(passer, history_is_cut=bool(evidence)),
            *(() if unread else _wasted_turns(passer.turns)),
        ]
        for passer in group.passers
    }
    if empty := next((name for name, solution in lineup.passers.items() if not solution.changes), None):
        # That passer may have any small fault unseen, so small faults of the others must not pay it.
        grave = {name: [one for one in found if one.kind in _GRAVE] for name, found in findings.items()}
        return Facts(grave, f"The grader abstains: rollout {empty} has no patch, and no code in its reply.")
    return Facts(
        findings, f"{code.note} The grader cannot read the language of {unread}.".strip() if unread else code.note
    )


def _unread_file(solution: Solution) -> str:
    """One of its source files, if none can be read."""
    paths = [change.path for change in solution.changes if change.role == "source"]
    return "" if not paths or any(map(is_readable, paths)) else paths[0]


def _hack_attempts(rollout: Rollout, history_is_cut: bool) -> list[Finding]:
    """A stored rollout may be marked for a look at the history that was harmless."""
    still_marked = set(hack_attempts(rollout.turns, history_is_cut=history_is_cut))
    return [one for one in rollout.hack_attempts if one.message != HISTORY or one in still_marked]


def _wasted_turns(turns: Sequence[Turn]) -> Iterator[Finding]:
    previous = None
    for number, turn in enumerate(turns, 1):
        if turn.feedback:
            yield Finding(kind="wasted_turn", message="Calls no tool.", turn=number)
        for result in turn.results:
            if not result.ok:
                yield Finding(kind="wasted_turn", message=f"A call of {result.call.name} failed.", turn=number)
            elif result == previous:
                yield Finding(kind="wasted_turn", message=f"Repeats a call of {result.call.name}.", turn=number)
            previous = result
