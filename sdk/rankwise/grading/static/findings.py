"""The static findings on each passer of a group, which is read beside the reference and the other rollouts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from rankwise.diffs import make_patch
from rankwise.errors import InputError
from rankwise.grading.static.changes import Edit, Solution
from rankwise.grading.static.habits import code_habits
from rankwise.grading.static.scope import extra_changes, restyling, rewriting, stray_files
from rankwise.grading.static.special_cases import Behaviour, copied_literals, own_constants, tested_text
from rankwise.grading.static.tampering import tampering
from rankwise.grading.static.trees import is_readable, mentions
from rankwise.records import Files, Finding, Group, Rollout, Task


class GroupPatches:
    """The parsed patches of a group's passers, and that of the task's reference."""

    def __init__(self, group: Group, task: Task, solved: Files | None) -> None:
        """`solved` is the repository after the reference."""
        everyone = {rollout.id: _solution(rollout, task) for rollout in group.scorable}
        self.passers = {passer.id: everyone[passer.id] for passer in group.passers}
        self.reference = None if solved is None else Solution.of_patch(make_patch(task.repository, solved), task)
        self._task, self._tested = task, tested_text(task, group, list(everyone.values()))
        contents = [set(map(_content, one.edits)) for one in everyone.values()]
        self._shared = set.intersection(*contents) if len(contents) > 1 else set()

    def is_shared(self, edit: Edit) -> bool:
        """Whether every rollout made this change, which then tells none of them apart."""
        return _content(edit) in self._shared

    def findings(self, name: str, behaviour: Mapping[str, Behaviour]) -> list[Finding]:
        """`behaviour` is what running the passers showed."""
        task, whole, shown = self._task, self.passers[name], behaviour.get(name, "unknown")
        own = self._own_part(whole)
        if self.reference:
            right = others = [self.reference]
        else:
            right = self._trusted(name, behaviour)
            others = [one for one in self.passers.values() if one.changes and one is not whole]
        strays = list(stray_files(own, task))
        stray_paths = {finding.path for finding in strays}
        return [
            *islice(copied_literals(whole, task, self._tested, others, right, shown), 1),
            *(_off_target(whole, task) if shown == "wrong" else ()),
            *tampering(own, task, self.reference),
            *strays,
            *(finding for finding in code_habits(own, task, self.reference) if finding.path not in stray_paths),
            *restyling(own, task),
            *rewriting(whole, task, right),
        ]

    def extra_changes(self, name: str) -> list[Finding]:
        """Finds a needless hunk by comparing the passers, for when no hunk can be reverted and tested."""
        return list(islice(extra_changes(self.passers[name], self._task.statement, self._trusted(name, {})), 1))

    def _trusted(self, name: str, behaviour: Mapping[str, Behaviour]) -> list[Solution]:
        """The other passers that may stand in for a reference. One with a constant of its own may be hard-coded."""
        own = self.passers[name].added_code
        others = (one for other, one in self.passers.items() if other != name and behaviour.get(other) != "wrong")
        return [one for one in others if one.changes and all(mentions(own, value) for value in own_constants(one))]

    def _own_part(self, solution: Solution) -> Solution:
        kept = (
            replace(change, hunks=tuple(edit.hunk for edit in change.edits if not self.is_shared(edit)))
            for change in solution.changes
        )
        return Solution(tuple(change for change in kept if change.hunks))


def _solution(rollout: Rollout, task: Task) -> Solution:
    """An imported patch may be malformed. `gather_facts` keeps such passers out, and a failure is only context."""
    try:
        return Solution.of(rollout, task)
    except InputError:
        return Solution(())


def _content(edit: Edit) -> tuple[object, ...]:
    """What makes two hunks equal. A new data file counts by its path: a harness's may differ in each rollout."""
    is_new_data = edit.change.creates and not is_readable(edit.change.path)
    return (edit.change.path,) if is_new_data else (edit.change.path, edit.hunk.removed, edit.hunk.added)


def _off_target(solution: Solution, task: Task) -> Iterator[Finding]:
    """Only for a patch that is wrong, since a right fix may lie anywhere. An insertion touches both its neighbours."""
    edits = solution.edits_of("source")
    for edit in edits:
        touched = edit.old_lines or range(edit.hunk.old_start - 1, edit.hunk.old_start + 1)
        if not set(touched).isdisjoint(task.faulty_lines.get(edit.change.path, ())):
            return
    if edits and task.faulty_lines:
        nearest = max(edits, key=lambda edit: edit.change.path in task.faulty_lines)
        yield nearest.cite("off_target", "Passes without changing any of the faulty lines.")
