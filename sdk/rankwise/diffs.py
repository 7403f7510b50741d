"""Unified diffs between two sets of files, and the hunks that a diff is made of."""

import codecs
import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from unidiff.patch import PatchedFile, PatchSet

from rankwise.errors import InputError
from rankwise.records import Files

NO_FILE = "/dev/null"
_NO_NEWLINE = "\\ No newline at end of file\n"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_HEADER = re.compile(r"(?m)^(?:diff --git |--- ).*")
# A hunk's header, and its lines as far as the next file.
_HUNK = re.compile(r"(?m)^@@(?: -(\d+)(?:,\d+)? \+(\d+))?.*\n((?:(?!--- .*\n\+\+\+ )(?:[-+ \\].*)?\n)*)")


@dataclass(frozen=True)
class Hunk:
    """A run of removed and added lines with no context inside it. Lines keep their endings, and count from 1."""

    path: str
    old_start: int
    new_start: int
    removed: tuple[str, ...]
    added: tuple[str, ...]
    creates: bool = False
    deletes: bool = False

    @property
    def size(self) -> int:
        return len(self.removed) + len(self.added)


def lines_of(text: str) -> list[str]:
    """Only a newline ends a line, as in git. `str.splitlines` would also split at form feeds and the like."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def make_patch(before: Files, after: Files) -> str:
    """A patch that `git apply` accepts."""
    return "".join(
        line
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
        for line in _file_diff(path, before.get(path), after.get(path))
    )


def files_of(patch: str) -> list[PatchedFile]:
    return _parsed(patch)[1]


def mended(patch: str) -> str:
    """The patch without what a terminal added, and with right counts of lines. Raises InputError if it is no diff."""
    return _parsed(patch)[0]


def is_diff(patch: str) -> bool:
    try:
        return bool(files_of(patch))
    except InputError:
        return False


def hunks_of(patch: str) -> list[Hunk]:
    return [hunk for file in files_of(patch) for hunk in file_hunks(file)]


def file_hunks(file: PatchedFile) -> Iterator[Hunk]:
    creates, deletes = file.source_file == NO_FILE, file.target_file == NO_FILE
    path = path_of(file)
    if not file:  # An empty file came or went.
        yield Hunk(path, 1, 1, (), (), creates, deletes)
    for section in file:
        old, new = max(section.source_start, 1), max(section.target_start, 1)
        lines: list[tuple[str, str]] = []
        for line in section:
            if line.line_type == "\\":
                lines[-1:] = [(sign, text.removesuffix("\n")) for sign, text in lines[-1:]]
            elif line.line_type:
                lines.append((line.line_type, line.value))
        for is_context, group in groupby(lines, key=lambda line: line[0] == " "):
            run = list(group)
            removed = tuple(text for sign, text in run if sign != "+")
            added = tuple(text for sign, text in run if sign != "-")
            if not is_context:
                yield Hunk(path, old, new, removed, added, creates, deletes)
            old, new = old + len(removed), new + len(added)


def difference(repository: Files | None, first: str, second: str) -> str:
    """The patch from one patched repository to another. Without the repository, between the patches' texts."""
    if repository is None:
        return make_patch({"patch": first}, {"patch": second})
    return make_patch(*(apply_hunks(repository, hunks_of(patch)) for patch in (first, second)))


def lines_changed(patch: str) -> int:
    return sum(hunk.size for hunk in hunks_of(patch))


def shown_lines(patch: str) -> dict[str, set[tuple[str, int | None]]]:
    """Each file of the patch, with the side and number of its lines. Only a removed one is on the old side."""
    return {
        path_of(file): {
            ("old", line.source_line_no) if line.is_removed else ("new", line.target_line_no)
            for hunk in file
            for line in hunk
        }
        for file in files_of(patch)
    }


def overview(patch: str, most: int = 4) -> str:
    """The changed files on one line, such as "calc.py +1 -1, NOTES.md +3 -0"."""
    files = [f"{path_of(file)[-80:]} +{file.added} -{file.removed}" for file in files_of(patch)]
    if len(files) > most:
        files[most:] = [f"and {len(files) - most} more"]
    return ", ".join(files) or "no change"


def path_of(file: PatchedFile) -> str:
    """A file's path from the repository's root, without git's quoting."""
    name = file.source_file if file.target_file == NO_FILE else file.target_file
    return re.sub("^[ab]/", "", _unquote(name))


def apply_hunks(files: Files, hunks: Iterable[Hunk]) -> Files:
    """Apply some or all hunks of a patch to the files that it was made from."""
    lines = {path: lines_of(text) for path, text in files.items()}
    for hunk in sorted(hunks, key=lambda hunk: (hunk.old_start, hunk.new_start), reverse=True):
        lines.setdefault(hunk.path, [])[hunk.old_start - 1 : hunk.old_start - 1 + len(hunk.removed)] = hunk.added
        if hunk.deletes:
            del lines[hunk.path]
    return {path: "".join(content) for path, content in lines.items()}


def _parsed(patch: str) -> tuple[str, list[PatchedFile]]:
    """Models miscount the lines of a hunk, and harnesses strip the blank ones at a patch's end."""
    if patch.startswith("\x1b["):
        patch = _COLOUR.sub("", patch)
    if (header := _HEADER.search(patch)) and header[0].endswith("\r"):  # Git itself ends no header so.
        patch = patch.replace("\r\n", "\n")
    with suppress(Exception):  # On malformed text, unidiff raises more than its own error.
        files = list(PatchSet(patch))
        if sum(file.added for file in files) >= patch.count("\n+") - patch.count("\n+++ "):  # It skipped no new line.
            return patch, files
    with suppress(Exception):
        patch = _HUNK.sub(_recounted, patch.removesuffix("\n") + "\n")
        return patch, list(PatchSet(patch))
    raise InputError("A patch is not a unified diff.")


def _recounted(hunk: re.Match[str]) -> str:
    lines = [line if line != "\n" else " \n" for line in lines_of(hunk[3].rstrip("\n") + "\n")]
    old, new = (sum(line[0] in signs for line in lines) for signs in (" -", " +"))
    return f"@@ -{hunk[1] or 1},{old} +{hunk[2] or 1},{new} @@\n{''.join(lines)}"


def _file_diff(path: str, old: str | None, new: str | None) -> Iterator[str]:
    source, target = _quote(f"a/{path}"), _quote(f"b/{path}")
    yield f"diff --git {source} {target}\n"
    if old is None or new is None:
        yield f"{'new' if old is None else 'deleted'} file mode 100644\n"
    names = (NO_FILE if old is None else source, NO_FILE if new is None else target)
    for line in difflib.unified_diff(lines_of(old or ""), lines_of(new or ""), *names):
        yield line if line.endswith("\n") else f"{line}\n{_NO_NEWLINE}"


def _quote(name: str) -> str:
    """Git's C-style quoting, for names that could be mistaken for the diff's own syntax."""
    escaped = re.sub(r'[\x00-\x20"\\\x7f]', lambda match: f"\\{ord(match[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _unquote(name: str) -> str:
    if not name.startswith('"'):
        return name
    unescaped = codecs.decode(name[1:-1].encode(), "unicode_escape", "replace")  # One character for each byte.
    return unescaped.encode("latin-1", "replace").decode(errors="replace")
