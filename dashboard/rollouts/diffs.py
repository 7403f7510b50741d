"""A patch as files, hunks and highlighted lines, with findings pinned to what they cite."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise, takewhile

from unidiff.patch import Hunk, PatchedFile

from dashboard.rollouts.highlight import Span, highlight
from rankwise.diffs import NO_FILE, files_of, path_of
from rankwise.errors import InputError
from rankwise.records import TEST_FILE, Finding

MAX_LINES = 2000
MAX_CHARS = 400_000
KINDS = {"+": "added", "-": "removed", " ": "context"}


@dataclass
class Line:
    kind: str
    old: int | None
    new: int | None
    spans: list[Span]
    findings: list[Finding] = field(default_factory=list)

    @property
    def side(self) -> str:
        return "old" if self.new is None else "new"

    @property
    def number(self) -> int | None:
        return self.new or self.old


@dataclass
class Section:
    header: str
    lines: list[Line]


@dataclass
class File:
    path: str
    note: str
    added: int
    removed: int
    hunks: list[Section]
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_test(self) -> bool:
        return bool(TEST_FILE.search(self.path))


@dataclass
class Diff:
    files: list[File]
    plain: str = ""  # The text of a patch that is not a unified diff, or is too long to lay out.

    def pin(self, findings: Iterable[Finding]) -> list[Finding]:
        """Hangs each finding on its line, or else on its file. Returns those that cite neither."""
        files = {file.path: file for file in self.files}
        loose = []
        for finding in findings:
            if finding.path not in files:
                loose.append(finding)
                continue
            file = files[finding.path]
            lines = (line for hunk in file.hunks for line in hunk.lines)
            cited = next((line for line in lines if finding.line and getattr(line, finding.side) == finding.line), None)
            (cited or file).findings.append(finding)
        return loose


def parse(patch: str) -> Diff:
    try:
        files = files_of(patch) if patch.count("\n") <= MAX_LINES and len(patch) <= MAX_CHARS else []
    except InputError:
        files = []
    return Diff([_file(file) for file in files], plain="" if files else patch)


def _file(file: PatchedFile) -> File:
    # unidiff also calls a file added or removed when it only was, or becomes, empty.
    note = "new" if file.source_file == NO_FILE else "deleted" if file.target_file == NO_FILE else ""
    path = path_of(file)
    return File(path, note, file.added, file.removed, [_hunk(path, hunk) for hunk in file])


def _hunk(path: str, hunk: Hunk) -> Section:
    source = [line for line in hunk if line.line_type in KINDS]
    # Each side is highlighted whole, so that a string over several lines is read as one.
    old = iter(highlight(path, [line.value.removesuffix("\n") for line in source if not line.is_added]))
    new = iter(highlight(path, [line.value.removesuffix("\n") for line in source if not line.is_removed]))
    lines = []
    for line in source:
        old_spans = [] if line.is_added else next(old)
        spans = old_spans if line.is_removed else next(new)
        lines.append(Line(KINDS[line.line_type], line.source_line_no, line.target_line_no, spans))
    blocks = [list(block) for _, block in groupby(lines, lambda line: line.kind)]
    for removed, added in pairwise(blocks):
        if (removed[0].kind, added[0].kind) == ("removed", "added") and len(removed) == len(added):
            for before, after in zip(removed, added, strict=True):
                _mark_change(before, after)
    extent = f"−{hunk.source_start},{hunk.source_length} +{hunk.target_start},{hunk.target_length}"
    return Section(f"@@ {extent} @@ {hunk.section_header}".strip(), lines)


def _mark_change(before: Line, after: Line) -> None:
    """Marks what lies between the start and the end that the two lines share."""
    old, new = [span.text for span in before.spans], [span.text for span in after.spans]
    start = _shared_start(old, new)
    end = _shared_start(old[start:][::-1], new[start:][::-1])
    if not "".join(old[:start] + old[len(old) - end :]).strip():
        return  # They share only indentation.
    for line in (before, after):
        for index in range(start, len(line.spans) - end):
            line.spans[index] = replace(line.spans[index], changed=True)


def _shared_start(old: list[str], new: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))
