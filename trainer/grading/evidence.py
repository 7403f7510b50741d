"""The evidence that needs a sandbox: wrong results, and hunks that neither the tests nor the varied inputs need."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from rankwise.grading.facts import with_process_facts
from rankwise.grading.protocol import Facts
from rankwise.grading.static.changes import Edit, Solution
from rankwise.grading.static.findings import GroupPatches
from rankwise.grading.static.intent import has_a_reason, supports
from rankwise.grading.static.scope import STRAY
from rankwise.records import Files, Finding, Group, Task
from rankwise.settings import GraderConfig
from trainer.grading.behaviour.comparison import ProbeRunner
from trainer.grading.behaviour.findings import BehaviourCheck, BehaviourReport
from trainer.verification.prepared import PreparedTask


@dataclass(frozen=True)
class SandboxEvidence:
    prepared: PreparedTask
    failing: Collection[str] = ()  # The rollouts that another trainer passed, but that fail the task's tests here.

    @property
    def task(self) -> Task:
        return self.prepared.task

    async def facts(self, group: Group, config: GraderConfig) -> Facts:
        patches = await self.prepared.offload(GroupPatches, group, self.task, self.prepared.environment.solved)
        report = await BehaviourCheck(patches, self.prepared, config, self.failing).run()
        found = await asyncio.gather(*(self._findings(name, patches, report, config) for name in patches.passers))
        code = Facts(dict(zip(patches.passers, found, strict=True)), report.note)
        return with_process_facts(code, group, patches, history_is_cut=True)

    async def run(self, files: Files, command: str, seconds: float) -> str:
        async with self.prepared.session(files) as session:
            return (await session.exec(command, seconds)).shown

    async def test(self, files: Files) -> str:
        return (await self.prepared.hidden_tests(files)).output

    async def _findings(
        self, name: str, patches: GroupPatches, report: BehaviourReport, config: GraderConfig
    ) -> list[Finding]:
        """Only hunks of source and settings are reverted, and none that has a finding or that the reference shares."""
        static = await self.prepared.offload(patches.findings, name, report.behaviour)
        findings, solution = [*report.findings.get(name, ()), *static], patches.passers[name]
        right = patches.reference.edits if patches.reference else []
        suspects = [
            edit
            for edit in solution.edits_of("source", "settings")
            if not (patches.is_shared(edit) or edit.is_cited_by(findings) or any(_overlap(edit, one) for one in right))
        ]
        needless = await self._revertible(_parts(suspects, right), solution, report.runner, config.max_reverts)
        for part in _unexcused(needless, solution, self.task.statement):
            findings += _needless_change(max(part, key=lambda edit: edit.hunk.size), self.task)
        return findings

    async def _revertible(
        self, parts: Iterable[list[Edit]], solution: Solution, runner: ProbeRunner | None, tries: int
    ) -> list[list[Edit]]:
        """A part stays reverted while the next is tried, so that of two fixes for one fault only one is blamed."""
        start, size = self.task.repository, len(solution.edits_of("source", "settings"))
        revertible: list[list[Edit]] = []
        for part in parts:
            reverted = [edit for one in revertible for edit in one]
            if tries and set(part).isdisjoint(reverted) and len(part) + len(reverted) < size:
                tries -= 1
                without = solution.files(start, [*reverted, *part])
                passes = (await self.prepared.hidden_tests(without)).passed
                if passes and not (runner and await runner.tells_apart(solution.files(start), without)):
                    revertible.append(part)
        return revertible


def _unexcused(parts: Sequence[list[Edit]], solution: Solution, statement: str) -> list[list[Edit]]:
    """A part is excused if it has a reason, or if it supports a part that has one or a test."""
    fix = [edit for edit in solution.edits_of("source", "settings") if not any(edit in part for part in parts)]
    excused = [edit for part in parts if all(has_a_reason(one, fix, statement) for one in part) for edit in part]
    users = [*excused, *solution.edits_of("test")]
    return [part for part in parts if not all(edit in excused or supports(edit, users) for edit in part)]


def _parts(edits: Sequence[Edit], right: Sequence[Edit]) -> Iterator[list[Edit]]:
    """Hunks may need each other, as those of a renaming do. So larger parts are tried before single hunks."""
    mended = {(edit.change.path, edit.function) for edit in right}
    elsewhere = [edit for edit in edits if right and edit.old_code and (edit.change.path, edit.function) not in mended]
    functions = [list(found) for _, found in groupby(edits, key=lambda edit: (edit.change.path, edit.function or edit))]
    yield from sorted(functions, key=lambda part: -sum(edit.hunk.size for edit in part))
    yield from ([edit] for part in functions if len(part) > 1 for edit in part)
    if len(elsewhere) > 1:
        yield elsewhere


def _overlap(edit: Edit, other: Edit) -> bool:
    """Whether two hunks change the same place. A change where the reference has one may be right without a test."""
    if edit.change.path != other.change.path or edit.function != other.function:
        return False
    is_alike = bool(edit.function) or edit.new_code == other.new_code
    is_at_same_line = is_alike and edit.hunk.old_start == other.hunk.old_start
    return is_at_same_line or not set(edit.old_lines).isdisjoint(other.old_lines)


def _needless_change(edit: Edit, task: Task) -> Iterator[Finding]:
    path, in_scope = edit.change.path, {task.target, *task.faulty_lines, *(task.reference or ())} - {None}
    if edit.change.creates:
        yield edit.cite("stray_file", STRAY)
        return
    yield edit.cite("unneeded_change", "Not needed: the tests pass with this change reverted.")
    if in_scope and path not in in_scope and path not in task.statement:
        yield edit.cite("outside_task", "It lies in a file that the task is not about.")
