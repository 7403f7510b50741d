"""Gathers the facts about a group: findings on each passer's code, and on the way that it got there."""

import asyncio
from collections.abc import Container, Iterator, Sequence

from rankwise.diffs import is_diff
from rankwise.errors import InputError
from rankwise.grading.deductions import DEDUCTIONS
from rankwise.grading.hacks import HISTORY, hack_attempts
from rankwise.grading.protocol import ABSTAINS, CANNOT_READ, ONLY_STATIC, Evidence, Facts
from rankwise.grading.static.findings import GroupPatches
from rankwise.records import Finding, Group, Rollout, Task, Turn
from rankwise.settings import GraderConfig

STATIC_NOTE = f"No code was run, so {ONLY_STATIC}."

_NO_DIFF = Finding(kind="unreadable_patch", message="Its patch is not a unified diff.")
_FLAGGED_HABITS = {habit for habit, deduction in DEDUCTIONS.items() if deduction.flag}


async def gather_facts(group: Group, evidence: Evidence | None, config: GraderConfig, alone: bool = False) -> Facts:
    """With `alone`, as for a rubric, no fact about a passer depends on the other rollouts."""
    groups = [group.model_copy(update={"rollouts": (passer,)}) for passer in group.passers] if alone else [group]
    parts = await asyncio.gather(*(_facts(one, evidence, config) for one in groups))
    findings = {name: found for part in parts for name, found in part.findings.items()}
    return Facts(findings, " ".join(dict.fromkeys(part.note for part in parts if part.note)))


def with_process_facts(code: Facts, group: Group, patches: GroupPatches, history_is_cut: bool) -> Facts:
    """Adds what the transcripts show to the facts about the code, and notes any code that could not be read."""
    unreadable = next(filter(None, (solution.unreadable_file for solution in patches.passers.values())), "")
    findings = {}
    for passer in group.passers:
        findings[passer.id] = [*code.findings[passer.id], *_hack_attempts(passer, history_is_cut)]
        if not unreadable:
            findings[passer.id] += _wasted_turns(passer.turns)
    if empty := next((name for name, solution in patches.passers.items() if not solution.changes), None):
        # That passer may hide any small fault, so it must not gain from the small faults of the others.
        flagged = {name: [one for one in found if one.kind in _FLAGGED_HABITS] for name, found in findings.items()}
        note = f"{code.note} {ABSTAINS}: rollout {empty} has no patch, and no code in its reply."
        return Facts(flagged, note.strip())
    if unreadable:
        return Facts(findings, f"{code.note} {CANNOT_READ} the language of {unreadable}.".strip())
    return Facts(findings, code.note)


def without(group: Group, names: Container[str]) -> Group:
    return group.model_copy(update={"rollouts": tuple(one for one in group.rollouts if one.id not in names)})


async def _facts(group: Group, evidence: Evidence | None, config: GraderConfig) -> Facts:
    """A patch that is no diff counts against its own rollout, and the others are ranked without it."""
    unread = {one.id: [_NO_DIFF] for one in group.passers if one.patch.strip() and not is_diff(one.patch)}
    if unread and len(unread) == len(group.passers):  # Then the harness is the likelier cause.
        raise InputError(f"The patch of rollout {group.passers[0].id} is not a unified diff, as `git diff` prints it.")
    rest = without(group, unread)
    facts = await evidence.facts(rest, config) if evidence else _static_facts(rest)
    return Facts({**facts.findings, **unread}, facts.note)


def _static_facts(group: Group) -> Facts:
    patches = GroupPatches(group, Task(id=group.task, statement=group.statement), solved=None)
    findings = {name: patches.findings(name, {}) + patches.extra_changes(name) for name in patches.passers}
    return with_process_facts(Facts(findings, STATIC_NOTE), group, patches, history_is_cut=False)


def _hack_attempts(rollout: Rollout, history_is_cut: bool) -> list[Finding]:
    """The stored attempts, without any look at a history that was cut and so held no answer."""
    still_marked = set(hack_attempts(rollout.turns, history_is_cut=history_is_cut))
    return [one for one in rollout.hack_attempts if one.message != HISTORY or one in still_marked]


def _wasted_turns(turns: Sequence[Turn]) -> Iterator[Finding]:
    previous = None
    for number, turn in enumerate(turns, 1):
        if turn.feedback and turn.lacks_call:
            yield Finding(kind="wasted_turn", message="Calls no tool.", turn=number)
        for result in turn.results:
            if not result.ok:
                yield Finding(kind="wasted_turn", message=f"A call of {result.call.name} failed.", turn=number)
            elif result == previous:
                yield Finding(kind="wasted_turn", message=f"Repeats a call of {result.call.name}.", turn=number)
            previous = result
