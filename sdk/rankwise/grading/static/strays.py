"""New files that show by their name or their content that the fix does not need them."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from rankwise.grading.static.changes import Change, Solution
from rankwise.grading.static.habits import is_output
from rankwise.grading.static.roles import is_named_like_scratch
from rankwise.grading.static.tampering import is_assertion, is_test_case
from rankwise.grading.static.trees import is_readable, mentions
from rankwise.records import Finding, Task

STRAY = "Leaves a new file that the fix does not need."

_SHOWCASES = {"examples", "example", "docs", "benchmarks", "benches"}


def stray_files(solution: Solution, task: Task) -> Iterator[Finding]:
    for change in solution.changes:
        is_asked_for = change.path in (task.reference or ()) or PurePosixPath(change.path).name in task.statement
        if change.creates and not is_asked_for and _is_stray(change, solution):
            yield change.edits[0].cite("stray_file", STRAY)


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
    if not _SHOWCASES.isdisjoint(path.parts[:-1]):
        return False
    if is_named_like_scratch(change.path) or any(map(is_output, nodes)):
        return True
    is_at_root = len(path.parts) == 1
    return is_at_root and (
        path.suffix in (".sh", ".json", ".csv", ".pkl", ".bin", ".db") or any(map(is_assertion, nodes))
    )


def _is_used(change: Change, solution: Solution) -> bool:
    """Whether the code that the patch adds elsewhere names the file, or a function in it."""
    path = PurePosixPath(change.path)
    names = {path.name}
    if is_readable(change.path):
        names |= {path.stem, *(node.function_name for node in change.new.overlapping())} - {"", "main"}
    others = [edit for edit in solution.edits_of("source", "settings", "test") if edit.change is not change]
    added = " ".join(token for edit in others for token in edit.gained)
    return any(mentions(added, name) for name in names)
