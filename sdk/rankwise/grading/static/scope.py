"""Changes that a fix does not need, as far as the patch shows it: churn, renaming, rewriting and stray files."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from rankwise.diffs import lines_of
from rankwise.grading.static.changes import Change, Edit, Solution
from rankwise.grading.static.habits import is_output
from rankwise.grading.static.intent import has_a_reason
from rankwise.grading.static.roles import is_named_like_scratch, is_wanted
from rankwise.grading.static.tampering import is_assertion, is_test_case
from rankwise.grading.static.trees import Node, is_readable, mentions
from rankwise.records import Finding, Task

STRAY = "Leaves a new file that the fix does not need."

_NEAR_LINES = 6
_EXAMPLE_FOLDERS = {"examples", "example", "docs", "benchmarks", "benches"}
_TYPES = {
    "class_definition",
    "class_declaration",
    "interface_declaration",
    "type_declaration",
    "struct_item",
    "trait_item",
}
_ASKS_FOR_TIDYING = re.compile(r"(?i)\b(refactor|rewrit|reimplement|renam|reformat|clean ?up|tidy|simplif|restructur)")
_ASKS_FOR_SPEED = re.compile(r"(?i)\b(slow|faster|quadratic|performance|time[sd]? out|speed)")


def restyling(solution: Solution, task: Task) -> Iterator[Finding]:
    """Findings on hunks that change only the layout or only names."""
    if _ASKS_FOR_TIDYING.search(task.statement):
        return
    edits = solution.edits_of("source")
    mended = {(edit.change.path, edit.function) for edit in edits if edit.function}
    churn = [edit for edit in solution.edits if edit.role == "source" and _is_churn(edit)]
    # A single reformatted hunk is free if it lies in a function that the patch fixes, or only wraps a line.
    is_slight = len(churn) == 1 and ((churn[0].change.path, churn[0].function) in mended or _is_wrapped(churn[0]))
    if not is_slight:
        for edit in churn[:2]:
            yield edit.cite("formatting_churn", "Changes only the formatting.")
    renaming = [edit for edit in edits if _renames(edit)]
    fix = [edit for edit in edits if edit not in renaming]
    elsewhere = [edit for edit in renaming if not any(_are_together(edit, one) for one in fix)]
    if fix and elsewhere:
        yield elsewhere[0].cite("unneeded_change", "Renames something that the task is not about.")


def extra_changes(solution: Solution, statement: str, others: Sequence[Solution]) -> Iterator[Finding]:
    """Findings on a solution that has all of another passer's changes, and also alters code somewhere else."""
    if _ASKS_FOR_TIDYING.search(statement):
        return
    edits = solution.edits_of("source")
    for other in others:
        shared = {_content(edit) for edit in other.edits_of("source")}
        fix = [edit for edit in edits if _content(edit) in shared]
        if not fix or len(fix) != len(shared):
            continue
        for edit in edits:
            is_altered = edit.change.new.roots and edit.old_code and edit.new_code and not _renames(edit)
            is_elsewhere = edit not in fix and not any(_are_together(edit, one) for one in fix)
            if is_altered and is_elsewhere and not has_a_reason(edit, fix, statement):
                yield edit.cite("unneeded_change", "Not needed: another passer makes the same fix without it.")


def rewriting(solution: Solution, task: Task, right: Sequence[Solution]) -> Iterator[Finding]:
    """Findings on a solution that replaces far more lines than a right one does, or writes far more."""
    edits = solution.edits_of("source")
    right = [one for one in right if task.reference or not _only_adds_a_branch(one)]
    needs = [_replaced(one.edits_of("source")) for one in right]
    if task.faulty_lines and not task.reference:
        needs.append(sum(map(len, task.faulty_lines.values())))
    if not edits or not needs or _ASKS_FOR_TIDYING.search(task.statement) or _ASKS_FOR_SPEED.search(task.statement):
        return
    replaced, needed, largest = _replaced(edits), min(needs), max(edits, key=lambda edit: len(edit.old_code))
    lines = sum(bool(line.strip()) for line in lines_of(task.files.get(largest.change.path, "")))
    written, enough = _written(edits), min((_written(one.edits_of("source")) for one in right), default=math.inf)
    defines_type = any(node.kind in _TYPES and node.line in edit.new_lines for edit in edits for node in edit.added)
    is_elaborate = (task.reference or defines_type) and all(_tokens(solution) > 3 * _tokens(one) for one in right)
    other = "a right fix" if task.reference or task.faulty_lines else "another passer"
    message = f"Replaces {replaced} lines, where {other} replaces {needed}."
    if replaced >= 3 * needed and replaced - needed >= 6 and 0 < lines < 2 * replaced:
        yield largest.cite("rewrite", message)
    elif replaced >= 3 * needed and replaced - needed >= 3 and written >= 4:
        yield largest.cite("oversized", message)
    elif written >= max(5 * enough, enough + 8) and replaced and is_elaborate:
        longest = max(edits, key=lambda edit: len(edit.new_code))
        yield longest.cite("oversized", f"Writes {written} lines of code, where {other} writes {enough}.")


def stray_files(solution: Solution, task: Task) -> Iterator[Finding]:
    """Findings on new files whose name or content shows that the fix does not need them."""
    for change in solution.changes:
        if change.creates and not is_wanted(change.path, task) and _is_stray(change, solution):
            yield change.edits[0].cite("stray_file", STRAY)


def _only_adds_a_branch(solution: Solution) -> bool:
    """Such a passer may have put a special case in front of the faulty code."""
    return not _replaced(solution.edits_of("source")) and "if" in solution.added_code.split()


def _is_churn(edit: Edit) -> bool:
    def prose(nodes: Sequence[Node]) -> list[str]:
        return [node.text for node in nodes if node.is_prose]

    def lines(texts: Sequence[str]) -> list[str]:
        return [text.rstrip() for text in texts if text.strip()]

    is_same = bool(edit.old_code) and not edit.changes_code and prose(edit.removed) == prose(edit.added)
    return is_same and lines(edit.hunk.removed) != lines(edit.hunk.added)


def _is_wrapped(edit: Edit) -> bool:
    sizes = len(edit.hunk.removed), len(edit.hunk.added)
    return min(sizes) == 1 < max(sizes)


def _renames(edit: Edit) -> bool:
    """Whether a hunk only renames: each old name is gone from the file, and its successor is new to it."""
    if len(edit.old_code) != len(edit.new_code) or edit.old_code == edit.new_code:
        return False
    old, new, code = edit.change.old, edit.change.new, edit.old_code
    changed = [index for index, token in enumerate(code) if token != edit.new_code[index]]
    return all(
        code[index].isidentifier()
        and code[index - 1 : index] != ["."]
        and code[index] not in new.words
        and edit.new_code[index] not in old.words
        and len(re.findall(rf"\b{code[index]}\b", old.text)) > 1
        for index in changed
    )


def _replaced(edits: Sequence[Edit]) -> int:
    """How many lines of code are gone. One that is only moved or indented does not count."""
    removed: Counter[str] = Counter()
    for edit in edits:
        has_code = {node.line for node in edit.removed if _is_code(node)}
        removed.update(
            text.strip() for line, text in zip(edit.old_lines, edit.hunk.removed, strict=True) if line in has_code
        )
    return (removed - Counter(text.strip() for edit in edits for text in edit.hunk.added)).total()


def _tokens(solution: Solution) -> int:
    return sum(bool(token.strip()) for edit in solution.edits_of("source") for token in edit.new_code)


def _written(edits: Sequence[Edit]) -> int:
    """How many lines of code are new."""
    return sum(len({node.line for node in edit.added if _is_code(node)} & set(edit.new_lines)) for edit in edits)


def _is_code(node: Node) -> bool:
    return node.is_token and not node.is_prose and bool(node.text.strip("{}();"))


def _content(edit: Edit) -> tuple[object, ...]:
    return edit.change.path, *edit.old_code, None, *edit.new_code


def _are_together(first: Edit, second: Edit) -> bool:
    """Whether two hunks lie in one function or, where the patch does not show that, within a few lines."""
    if first.change.path != second.change.path:
        return False
    if first.function or second.function:
        return first.function == second.function
    return abs(first.hunk.old_start - second.hunk.old_start) <= _NEAR_LINES


def _is_stray(change: Change, solution: Solution) -> bool:
    match change.role:
        case "scratch":
            return not _is_used(change, solution)
        case "test":
            return is_readable(change.path) and _tests_nothing(change)
        case "source":
            return len(solution.changes) > 1 and _looks_like_scratch(change) and not _is_used(change, solution)
    return False


def _tests_nothing(change: Change) -> bool:
    """A file among the tests may be a helper or a fixture. One that only prints is a script."""
    path, nodes = PurePosixPath(change.path), change.new.overlapping()
    if any(map(is_assertion, nodes)):
        return False
    is_helper = len(path.parts) > 1 and not is_named_like_scratch(path.name)
    return any(map(is_output, nodes)) or not (is_helper or any(map(is_test_case, nodes)))


def _looks_like_scratch(change: Change) -> bool:
    path, nodes = PurePosixPath(change.path), change.new.overlapping()
    if not _EXAMPLE_FOLDERS.isdisjoint(path.parts[:-1]):
        return False
    if is_named_like_scratch(change.path) or any(map(is_output, nodes)):
        return True
    is_data_or_script = path.suffix in (".sh", ".json", ".csv", ".pkl", ".bin", ".db")
    return len(path.parts) == 1 and (is_data_or_script or any(map(is_assertion, nodes)))


def _is_used(change: Change, solution: Solution) -> bool:
    """Whether the code that the patch adds elsewhere names the file, or a function in it."""
    path = PurePosixPath(change.path)
    names = {path.name}
    if is_readable(change.path):
        names |= {path.stem, *(node.function_name for node in change.new.overlapping())} - {"", "main"}
    others = [edit for edit in solution.edits_of("source", "settings", "test") if edit.change is not change]
    added = " ".join(token for edit in others for token in edit.gained)
    return any(mentions(added, name) for name in names)
