"""Did the patch stay within its task? Evidence from reverting hunks, from its size, and from where it falls."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from posixpath import dirname
from statistics import median

from trainer.agent.environment import Environment
from trainer.grading.citations import cite
from trainer.patches import Hunk, apply_hunks, lines_of
from trainer.records import TEST_FILE, Finding, Task

_DOC_FILE = re.compile(r"\.(md|rst|txt)$")
_SCRATCH_FILE = re.compile(
    r"^(test|repro|debug|scratch|te?mp|check|verify|demo|example)[^/]*\.(py|sh)$|^[^/]*_test\.py$|\.(orig|rej|bak|log|tmp)$"
)
_ASKS_FOR_DOCS = re.compile(r"\b(document|documentation|docs|docstring|readme|changelog)\b", re.IGNORECASE)


def is_test_file(path: str, task: Task) -> bool:
    """One of the repository's own tests."""
    exists = path in task.files or not task.files  # Imported rollouts come without their repository.
    return path in task.visible_tests or (exists and bool(TEST_FILE.search(path)))


def separable(hunk: Hunk) -> list[Hunk]:
    """Top-level code that is added after a blank line stands alone, even where a diff joins it to the hunk before."""
    if hunk.creates:
        return [hunk]
    code = [index for index, line in enumerate(hunk.added) if line.strip()]
    cuts = [last + 1 for last, index in pairwise(code) if index > last + 1 and not hunk.added[index][0].isspace()]
    first, *rest = pairwise([0, *cuts, len(hunk.added)])
    below = hunk.old_start + len(hunk.removed)
    return [
        replace(hunk, added=hunk.added[slice(*first)]),
        *(Hunk(hunk.path, below, hunk.new_start + start, (), hunk.added[start:end]) for start, end in rest),
    ]


async def unneeded_hunks(hunks: Sequence[Hunk], environment: Environment, max_reverts: int) -> list[Hunk]:
    """Hunks without which the hidden tests still pass, less those that tests cannot speak for."""
    task = environment.task
    candidates = [hunk for hunk in hunks if not _belongs_to_suite(hunk, task) and not _asked_for_docs(hunk, task)]
    unneeded = []
    for hunk in sorted(candidates, key=lambda hunk: -hunk.size)[:max_reverts] if len(hunks) > 1 else ():
        without = apply_hunks(task.repository, [other for other in hunks if other is not hunk])
        if (await environment.hidden_tests(without)).passed:
            unneeded.append(hunk)
    return unneeded


def seemingly_unneeded(hunks: Sequence[Hunk], task: Task) -> list[Hunk]:
    """Where nothing can be run: new files that are named like notes or scratch scripts, and changes of spacing."""

    def is_litter(path: str) -> bool:
        return bool(_SCRATCH_FILE.search(path) or (_DOC_FILE.search(path) and "/" not in path))

    return [
        hunk
        for hunk in hunks
        if (is_litter(hunk.path) and hunk.path not in task.statement if hunk.creates else _same_but_for_spaces(hunk))
    ]


def scope_findings(hunks: Sequence[Hunk], unneeded: Sequence[Hunk], task: Task) -> Iterator[Finding]:
    for hunk in hunks:
        if hunk not in unneeded:
            continue
        if hunk.creates:
            yield cite("stray_file", "Leaves a new file that the fix does not need.", hunk)
        elif _same_but_for_spaces(hunk):
            yield cite("formatting_churn", "Changes only the formatting.", hunk)
        else:
            yield cite("unneeded_change", "Not needed: the tests pass with this change reverted.", hunk)

    in_scope = {task.target, *task.faulty_lines, *(task.reference or ())} - {None}
    for path, hunk in {hunk.path: hunk for hunk in reversed(hunks)}.items():
        exempt = hunk.creates or is_test_file(path, task) or _asked_for_docs(hunk, task) or path in task.statement
        if in_scope and path not in in_scope and not exempt:
            yield cite("outside_task", "Changes a file that the task is not about.", hunk)


def localisation_findings(hunks: Sequence[Hunk], task: Task) -> Iterator[Finding]:
    """Only for tasks that know their faulty lines."""
    if hunks and task.faulty_lines and not any(_touches(hunk, task.faulty_lines.get(hunk.path, ())) for hunk in hunks):
        yield cite("off_target", "Passes without changing any of the faulty lines.", hunks[0])
    for path, faulty in task.faulty_lines.items():
        own = [hunk for hunk in hunks if hunk.path == path]
        sound = len(lines_of(task.files.get(path, ""))) - len(faulty)
        replaced = sum(
            line not in faulty for hunk in own for line in range(hunk.old_start, hunk.old_start + len(hunk.removed))
        )
        if replaced >= 6 and replaced > sound / 2:
            yield cite("rewrite", f"Replaces {replaced} of the file's {sound} sound lines, unasked.", own[0])


def size_findings(hunks: Sequence[Hunk], passers_sizes: Sequence[int]) -> Iterator[Finding]:
    size, usual = sum(hunk.size for hunk in hunks), median(passers_sizes)
    if size > 2 * usual and size - usual >= 4:
        largest = max(hunks, key=lambda hunk: hunk.size)
        yield cite("oversized", f"Changes {size} lines, where the group's median passer changes {usual:g}.", largest)


def _belongs_to_suite(hunk: Hunk, task: Task) -> bool:
    """A new file counts if it holds tests and lies beside others. A scratch script called test_fix.py does not."""
    if not hunk.creates:
        return is_test_file(hunk.path, task)
    beside = any(is_test_file(path, task) and dirname(path) == dirname(hunk.path) for path in task.repository)
    return beside and bool(TEST_FILE.search(hunk.path)) and "def test" in "".join(hunk.added)


def _touches(hunk: Hunk, lines: Sequence[int]) -> bool:
    """An insertion touches the lines on both sides of it."""
    first = hunk.old_start if hunk.removed else hunk.old_start - 1
    return any(first <= line < hunk.old_start + max(len(hunk.removed), 1) for line in lines)


def _same_but_for_spaces(hunk: Hunk) -> bool:
    """Indentation is syntax in Python, so a change of it is a real one."""
    old, new = ("".join(lines).lstrip("\r\n") for lines in (hunk.removed, hunk.added))
    same_indent = len(old) - len(old.lstrip()) == len(new) - len(new.lstrip())
    return bool(hunk.size) and "".join(old.split()) == "".join(new.split()) and (same_indent or not old.strip())


def _asked_for_docs(hunk: Hunk, task: Task) -> bool:
    asks = bool(_ASKS_FOR_DOCS.search(task.statement))
    if _DOC_FILE.search(hunk.path):
        return hunk.path in task.statement or (asks and not hunk.creates)
    return asks and "".join(hunk.added).lstrip().startswith('"""')
