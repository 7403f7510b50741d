"""What `read`, `search` and `test` show of a large repository. Each fills its room, and then says how to go on."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from rankwise.diffs import lines_of
from rankwise.errors import WorkspaceError
from rankwise.records import Files
from trainer.verification.criteria import LIMIT_MESSAGES
from trainer.verification.reports import Report, without_controls

_NOTE_CHARS = 200  # Are kept free for the last line.
_HIT_CHARS = 160
_NAMED_FILES = 3
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def part_of(text: str, start: int | None, end: int | None, room: int) -> str:
    """The lines as they are, with no numbers, so that they can be copied into an edit."""
    if not text or (start is None and end is None and len(text) <= room):
        return text or "The file is empty."
    lines, first = lines_of(text), max(start or 1, 1)
    last = len(lines) if end is None or end < 0 else min(end, len(lines))
    if first > len(lines):
        raise WorkspaceError(f"the file ends at line {len(lines)}.")
    if last < first:
        raise WorkspaceError("end_line lies before start_line.")
    shown = _fitting(lines[first - 1 : last], room)
    note = f"Lines {first}-{first + len(shown) - 1} of {len(lines)}."
    if shown[0] != lines[first - 1]:
        note += " The line is cut: use a shell command for the rest of it."
    if first + len(shown) <= last:
        note += f" To go on, read from line {first + len(shown)}."
    return "".join(shown).removesuffix("\n") + f"\n[{note}]"


def search(files: Files, text: str, room: int) -> str:
    """Case counts, unless nothing is found so."""
    if not (text := text.strip("\n")).strip():
        raise WorkspaceError("search needs text.")
    holders = {path: source for path, source in files.items() if text in source}
    pattern = re.compile(re.escape(text), re.NOFLAG if holders else re.IGNORECASE)
    if not (holders := holders or {path: one for path, one in files.items() if text.lower() in one.lower()}):
        names = [f"{path}\n" for path in files if text in path]
        named = f" Paths that hold it:\n{''.join(_fitting(names, room))}" if names else ""
        return f"No line holds this text. It is taken as it is, not as a pattern.{named}".rstrip()
    hits = _hits(holders, pattern)
    shown = _fitting(hits, room)
    if not (rest := _left_out(holders, pattern, len(shown))):
        return "".join(shown).rstrip("\n")
    listed = ", ".join(rest[:_NAMED_FILES])[: _NOTE_CHARS // 2]
    more = f" and {len(rest) - _NAMED_FILES} more files" if rest[_NAMED_FILES:] else ""
    return f"{''.join(shown).rstrip()}\n[There is more in {listed}{more}. Search for longer text, or give a path.]"


def summary_of(report: Report, name: str, room: int) -> str:
    """The failures, and then the counts. Where no test explains how the command ended, the end of what it printed."""
    command = report.command
    if command.limit:
        return f"The tests {LIMIT_MESSAGES[command.limit]}. Choose fewer, by a file or a name."
    named = [one for one in report.results if name in one.name]  # Some runners cannot choose by name.
    results = named or report.results
    counts = Counter(one.status for one in results if not (name and one.status == "skipped"))
    total = ", ".join(f"{counts[status]} {status}" for status in ("failed", "passed", "skipped") if counts[status])
    lines = [f"{one.name}: {one.message or 'failed'}" for one in results if one.status == "failed"]
    if not lines and (not total or (command.exit_code and len(results) == len(report.results))):
        printed = without_controls(command.output[-room:]).strip()[-(room // 2) :]
        lines = [f"{printed}\nExit code {command.exit_code}.".lstrip()]
    left, shown = room - len(total) - len("\n[And 100000 more failures.]\n"), list[str]()
    for line in lines:
        if (left := left - len(line) - 1) < 0 and shown:
            shown.append(f"[And {len(lines) - len(shown)} more failures.]")
            break
        shown.append(line)
    return _ADDRESS.sub("", "\n".join([*shown, total or "No test was reported."]))


def under(paths: Iterable[str], place: str) -> list[str]:
    """The paths that a file's name, a folder's, or a pattern such as *.py stands for."""
    place = posixpath.normpath(place)
    paths = list(paths)
    named = [path for path in paths if place in (".", path) or path.startswith(f"{place}/")]
    return named or [path for path in paths if fnmatchcase(path, place.replace("**/", "*"))]


def _hits(files: Files, pattern: re.Pattern[str]) -> Iterator[str]:
    for path, source in files.items():
        number, start, end = 1, 0, -1
        while end < len(source) and (found := pattern.search(source, end + 1)):
            number += source.count("\n", start, found.start())
            start, end = source.rfind("\n", 0, found.start()) + 1, source.find("\n", found.start())
            end = len(source) if end < 0 else end
            left = start if end - start <= _HIT_CHARS else max(start, found.start() - _HIT_CHARS // 2)
            yield f"{path}:{number}: {source[left : min(end, left + _HIT_CHARS)].strip()}\n"


def _left_out(files: Files, pattern: re.Pattern[str], shown: int) -> list[str]:
    """The files with hits after the first few."""
    for place, path in enumerate(files):
        for _ in _hits({path: files[path]}, pattern):
            if (shown := shown - 1) < 0:
                return list(files)[place:]
    return []


def _fitting(lines: Iterable[str], room: int) -> list[str]:
    """The first lines. If not even one fits, the start of that one."""
    room, taken = max(room - _NOTE_CHARS, room // 2), list[str]()
    for line in lines:
        if len(line) > room:
            return taken or [line[:room]]
        taken.append(line)
        room -= len(line)
    return taken
