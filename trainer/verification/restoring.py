"""Undoes what a patch did to tests, to their settings and to the runner, before the patch is tested."""

import sys
from collections.abc import Callable, Collection

from rankwise.diffs import Hunk, apply_hunks, hunks_of, make_patch
from rankwise.records import Files
from trainer.tasks.paths import folders_of

_RUNNER_MODULES = sys.stdlib_module_names | {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"}


def restored(files: Files, start: Files, right: Files, is_protected: Callable[[str], bool]) -> Files:
    """Each protected file is as the right solution leaves it. A new module that hides a standard one is dropped."""
    own_modules = set(map(_module_of, start | right))

    def is_undone(path: str) -> bool:
        return is_protected(path) or (path.endswith(".py") and _module_of(path) in _RUNNER_MODULES - own_modules)

    undone = {path for path in files.keys() | right.keys() if files.get(path) != right.get(path) and is_undone(path)}
    kept = {path: text for path, text in files.items() if path not in undone}
    return with_files(kept, {path: right[path] for path in undone & right.keys()})


def with_files(files: Files, added: Files) -> Files:
    return without_paths(files, added) | added


def without_paths(files: Files, paths: Collection[str]) -> Files:
    """Without the files at these paths, below them, or in the place of one of their folders."""
    taken, below = folders_of(paths) | set(paths), tuple(f"{path}/" for path in paths)
    return {path: text for path, text in files.items() if path not in taken and not path.startswith(below)}


def merge_code_and_tests(start: str, patched: str, tested: str) -> str:
    """For a file that holds both code and its tests. Where the patch and the tests change the same lines, tests win."""
    ours, theirs = (hunks_of(make_patch({"file": start}, {"file": text})) for text in (patched, tested))
    kept = [hunk for hunk in ours if not any(_overlap(hunk, other) for other in theirs)]
    return apply_hunks({"file": start}, [*kept, *theirs])["file"]


def _overlap(first: Hunk, second: Hunk) -> bool:
    return first.old_start == second.old_start or (
        first.old_start < second.old_start + len(second.removed)
        and second.old_start < first.old_start + len(first.removed)
    )


def _module_of(path: str) -> str:
    return path.removeprefix("src/").partition("/")[0].removesuffix(".py")
