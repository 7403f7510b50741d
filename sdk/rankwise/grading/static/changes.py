"""A rollout's patch, or the code in its reply, as changed files with their syntax trees."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

from typing_extensions import Self
from unidiff.patch import PatchedFile

from rankwise.diffs import Hunk, apply_hunks, file_hunks, files_of, path_of
from rankwise.grading.static.replies import patch_of
from rankwise.grading.static.roles import Role, role_of
from rankwise.grading.static.trees import Node, Source, is_readable
from rankwise.records import Files, Finding, Habit, Rollout, Task

_MAX_CUTS = 30
_CLAUSES = ("elif_clause", "else_clause", "except_clause", "finally_clause")
_RUST_TEST = re.compile(r"#\[(cfg\(test\)|(\w+::)?test|ignore|should_panic)\b|\bassert_(eq|ne)!|\bmod tests\b")


@dataclass(frozen=True, eq=False)
class Change:
    """One changed file."""

    path: str
    role: Role
    old: Source
    new: Source
    hunks: tuple[Hunk, ...]
    turn: int | None = None  # Set when the code stands in a reply, where there is no line to cite.

    @property
    def creates(self) -> bool:
        return self.hunks[0].creates

    @property
    def deletes(self) -> bool:
        return self.hunks[0].deletes

    @cached_property
    def edits(self) -> list["Edit"]:
        return [Edit(self, hunk) for hunk in self.hunks]


@dataclass(frozen=True, eq=False)
class Edit:
    """One hunk of a changed file."""

    change: Change
    hunk: Hunk

    @property
    def old_lines(self) -> range:
        return range(self.hunk.old_start, self.hunk.old_start + len(self.hunk.removed))

    @property
    def new_lines(self) -> range:
        return range(self.hunk.new_start, self.hunk.new_start + len(self.hunk.added))

    @cached_property
    def removed(self) -> list[Node]:
        """The nodes that overlap the removed lines, outermost first."""
        return self.change.old.overlapping(self.old_lines)

    @cached_property
    def added(self) -> list[Node]:
        return self.change.new.overlapping(self.new_lines)

    @cached_property
    def old_code(self) -> list[str]:
        return self._code(self.removed, self.hunk.removed)

    @cached_property
    def new_code(self) -> list[str]:
        return self._code(self.added, self.hunk.added)

    @property
    def gained(self) -> Counter[str]:
        return Counter(self.new_code) - Counter(self.old_code)

    @property
    def lost(self) -> Counter[str]:
        return Counter(self.old_code) - Counter(self.new_code)

    @property
    def changes_code(self) -> bool:
        """False if it changes nothing but comments, docstrings and the layout."""
        return self.old_code != self.new_code or self.hunk.creates or self.hunk.deletes

    @cached_property
    def function(self) -> str:
        """The outermost function that it lies in, or begins. Empty at the top level, or if a patch does not show it."""
        return next(filter(None, (node.function_name for node in (*self.removed, *self.added))), "")

    @cached_property
    def role(self) -> Role:
        """Rust keeps its tests in the file that they test."""
        if self.change.role == "source" and self.change.path.endswith(".rs"):
            holders = (node.text for node in (*self.removed, *self.added) if node.kind in ("function_item", "mod_item"))
            if _RUST_TEST.search("".join((*self.hunk.removed, *self.hunk.added, *holders))):
                return "test"
        return self.change.role

    def beginning(self, fits: Callable[[Node], object]) -> tuple[list[Node], list[Node]]:
        """The nodes of a kind that begin on removed lines, and those that begin on added lines."""
        old = [node for node in self.removed if node.line in self.old_lines and fits(node)]
        return old, [node for node in self.added if node.line in self.new_lines and fits(node)]

    def introduced(self, fits: Callable[[Node], object]) -> list[Node]:
        """The nodes of a kind that begin on added lines, beyond as many as begin on removed ones."""
        old, new = self.beginning(fits)
        known = {node.text for node in old}
        return sorted(new, key=lambda node: node.text not in known)[len(old) :]

    def cite(self, kind: Habit, message: str, line: int | None = None) -> Finding:
        """A finding on an added line, by default the first with text. If the hunk adds none, on a removed line."""
        if self.change.turn:
            return Finding(kind=kind, message=message, turn=self.change.turn)
        lines, side = (self.new_lines, "new") if self.hunk.added else (self.old_lines, "old")
        texts = zip(lines, self.hunk.added or self.hunk.removed, strict=True)
        line = line or next((number for number, text in texts if text.strip()), lines.start if lines else None)
        place = {"path": self.hunk.path, "line": line, "side": side}
        return Finding.model_validate({"kind": kind, "message": message} | place)

    def is_cited_by(self, findings: Sequence[Finding]) -> bool:
        lines = {"old": self.old_lines, "new": self.new_lines}
        here = (finding for finding in findings if finding.path == self.change.path)
        return any(finding.line in lines[finding.side] or self.change.creates for finding in here)

    def _code(self, nodes: Sequence[Node], texts: Sequence[str]) -> list[str]:
        """The tokens on these lines, in a form that no formatter changes. Python's indentation counts as a token."""
        if not is_readable(self.change.path):
            return [text.rstrip() for text in texts if text.strip() and not text.lstrip().startswith(("# ", "//"))]
        code = []
        for node in nodes:
            if node.is_token and node.text.strip() and not node.is_prose and node.text != ";":
                if self.change.path.endswith(".py") and _begins_statement(node):
                    code.append("\n" + " " * node.column)
                code.append(re.sub("['\"]", '"', node.text) if node.literal is not None else node.text)
        return [one for one, following in pairwise([*code, ""]) if not (one == "," and following in ("]", "}"))]


@dataclass(frozen=True, eq=False)
class Solution:
    """What a rollout, or the reference, changes."""

    changes: tuple[Change, ...]

    @classmethod
    def of(cls, rollout: Rollout, task: Task) -> Self:
        """A rollout without a patch has the code in its last reply. Raises InputError if the patch is no diff."""
        patch = patch_of(rollout, task)
        if rollout.patch.strip():
            return cls.of_patch(patch, task)
        return cls(tuple(replace(one, turn=len(rollout.turns)) for one in cls.of_patch(patch, task).changes))

    @classmethod
    def of_patch(cls, patch: str, task: Task) -> Self:
        start, changes = task.repository, []
        for file in files_of(patch):
            path, hunks = path_of(file), tuple(part for hunk in file_hunks(file) for part in split_hunk(hunk))
            if not hunks:
                continue
            if path in start:
                old, new = {1: start[path]}, {1: apply_hunks({path: start[path]}, hunks).get(path, "")}
            else:
                old, new = (dict(_sections(file, side)) for side in ("old", "new"))
            role = role_of(path, task, is_new=hunks[0].creates)
            changes.append(Change(path, role, Source(path, old), Source(path, new), hunks))
        return cls(tuple(changes))

    @property
    def edits(self) -> list[Edit]:
        return [edit for change in self.changes for edit in change.edits]

    def edits_of(self, *roles: Role) -> list[Edit]:
        """The hunks that change code in files of these roles."""
        return [edit for edit in self.edits if edit.role in roles and edit.changes_code]

    @cached_property
    def added_code(self) -> str:
        """The tokens that it adds, without tests, comments, and the examples of use that a reply may end on."""
        edits = (edit for edit in self.edits_of("source", "settings") if edit.function or not edit.change.turn)
        return " ".join(token for edit in edits for token in edit.new_code)

    @property
    def unreadable_file(self) -> str:
        """One of its source files, if all of them are in languages that the grader cannot parse."""
        paths = [change.path for change in self.changes if change.role == "source"]
        return "" if not paths or any(map(is_readable, paths)) else paths[0]

    def files(self, start: Files, without: Sequence[Edit] = ()) -> Files:
        """The whole repository with the solution applied, but for the hunks in `without`."""
        return apply_hunks(start, [edit.hunk for edit in self.edits if edit not in without])


def split_hunk(hunk: Hunk) -> list[Hunk]:
    """Top-level code that is added after a blank line becomes its own hunk, so that it can be judged apart."""
    if hunk.creates:
        return [hunk]
    code = [index for index, line in enumerate(hunk.added) if line.strip()]
    cuts = [last + 1 for last, index in pairwise(code) if index > last + 1 and not hunk.added[index][0].isspace()]
    first, *rest = pairwise([0, *cuts[:_MAX_CUTS], len(hunk.added)])
    below = hunk.old_start + len(hunk.removed)
    return [
        replace(hunk, added=hunk.added[slice(*first)]),
        *(Hunk(hunk.path, below, hunk.new_start + start, (), hunk.added[start:end]) for start, end in rest),
    ]


def _sections(file: PatchedFile, side: Literal["old", "new"]) -> Iterator[tuple[int, str]]:
    for section in file:
        lines = section.source_lines() if side == "old" else section.target_lines()
        start = section.source_start if side == "old" else section.target_start
        yield max(start, 1), "".join(line.value for line in lines)


def _begins_statement(token: Node) -> bool:
    holders = (node for node in token.ancestors() if (node.line, node.column) == (token.line, token.column))
    return any(node.kind.endswith(("_statement", "_definition")) or node.kind in _CLAUSES for node in holders)
