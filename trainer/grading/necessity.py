"""Reverts parts of a passing patch. One that neither the tests nor the varied inputs miss is out of scope."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby

from rankwise.grading.static.changes import Edit, Solution
from rankwise.grading.static.intent import has_a_reason, serves
from rankwise.grading.static.strays import STRAY
from rankwise.records import Finding, Task
from trainer.grading.behaviour.comparison import Bench
from trainer.verification.prepared import PreparedTask


async def needless_changes(
    solution: Solution,
    suspects: Collection[Edit],
    reference: Solution | None,
    prepared: PreparedTask,
    bench: Bench | None,
    max_reverts: int,
) -> list[Finding]:
    """Of the `suspects`, only changes to source and settings are reverted. Tests and prose never are."""
    task, code, right = prepared.task, solution.edits_of("source", "settings"), reference.edits if reference else []
    candidates = set(suspects)
    parts = _parts(
        [edit for edit in code if edit in candidates and not any(_overlap(edit, one) for one in right)], right
    )
    unmissed = await _unmissed(parts, solution, prepared, bench, max_reverts)
    return [
        finding
        for part in _unexcused(unmissed, solution, task.statement)
        for finding in _findings(max(part, key=lambda edit: edit.hunk.size), task)
    ]


async def _unmissed(
    parts: Iterable[list[Edit]], solution: Solution, prepared: PreparedTask, bench: Bench | None, tries: int
) -> list[list[Edit]]:
    """A part stays reverted while the next is tried, so that of two fixes for one fault only one is blamed."""
    start, size = prepared.task.repository, len(solution.edits_of("source", "settings"))
    unmissed: list[list[Edit]] = []
    for part in parts:
        reverted = [edit for one in unmissed for edit in one]
        if tries and set(part).isdisjoint(reverted) and len(part) + len(reverted) < size:
            tries -= 1
            without = solution.files(start, [*reverted, *part])
            passes = (await prepared.hidden_tests(without)).passed
            if passes and not (bench and await bench.tells_apart(solution.files(start), without)):
                unmissed.append(part)
    return unmissed


def _unexcused(parts: Sequence[list[Edit]], solution: Solution, statement: str) -> list[list[Edit]]:
    """A part is excused if it has a reason, or if it serves a part that has one or a test."""
    fix = [edit for edit in solution.edits_of("source", "settings") if not any(edit in part for part in parts)]
    excused = [edit for part in parts if all(has_a_reason(one, fix, statement) for one in part) for edit in part]
    users = [*excused, *solution.edits_of("test")]
    return [part for part in parts if not all(edit in excused or serves(edit, users) for edit in part)]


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
    """The reference changes the same place, so the change may be right although no test asks for it."""
    if edit.change.path != other.change.path or edit.function != other.function:
        return False
    is_at_same_line = edit.hunk.old_start == other.hunk.old_start and (
        bool(edit.function) or edit.new_code == other.new_code
    )
    return is_at_same_line or not set(edit.old_lines).isdisjoint(other.old_lines)


def _findings(edit: Edit, task: Task) -> Iterator[Finding]:
    path, in_scope = edit.change.path, {task.target, *task.faulty_lines, *(task.reference or ())} - {None}
    if edit.change.creates:
        yield edit.cite("stray_file", STRAY)
        return
    yield edit.cite("unneeded_change", "Not needed: the tests pass with this change reverted.")
    if in_scope and path not in in_scope and path not in task.statement:
        yield edit.cite("outside_task", "It lies in a file that the task is not about.")
