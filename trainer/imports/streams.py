"""Reads what `rankwise.init` spooled: a folder for each run, with a file for each stream."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

from rankwise.client.lines import Opened
from rankwise.errors import InputError
from rankwise.events import GroupFinished
from rankwise.records import Case, encodable
from trainer.files import Source
from trainer.imports.formats.rankwise import case_of
from trainer.imports.reports import ImportReport, Summary
from trainer.records.lines import Points, is_superseded, read_line, read_opened

FORMAT = "rankwise spool"
BATCH_BYTES = 2 * 2**20
MAX_LINE_BYTES = 32 * 2**20  # As in a request.
HEAD_BYTES = 1024

_START = re.compile(rb'\{"version": ?\d+, ?"stream":')


@dataclass(frozen=True)
class StreamFile:
    source: Source
    opened: Opened


def streams_among(sources: Iterable[Source], report: ImportReport) -> list[StreamFile]:
    """The streams, in the order opened. If there are any, they are the whole import, and the report names the rest."""
    found, others = dict[UUID, StreamFile](), list[Source]()
    for source in sorted(sources, key=lambda source: source.size):  # Of two copies of a stream, the longer counts.
        if source.was_found and source.file_name.startswith("."):
            continue
        if opened := _opened(source, report):
            found[opened.stream] = StreamFile(source, opened)
        else:
            others.append(source)
    if found:
        report.formats[FORMAT] = None
        for source in others:
            if source.was_found and not source.file_name.endswith(".jsonl"):
                report.ignored.append(encodable(source.name))
            elif source.size:
                report.note(f"{source.name}: is no stream of `rankwise.init`. Import it apart from the streams.")
    return sorted(found.values(), key=lambda stream: stream.opened.time)


def _opened(source: Source, report: ImportReport) -> Opened | None:
    if source.was_found and not source.file_name.endswith(".jsonl"):
        return None
    head = b""
    try:
        if b'"stream"' in (head := source.head(HEAD_BYTES)):
            return read_opened(next(batches(source), b"").partition(b"\n")[0])[0]
    except InputError as error:
        if _START.match(head):  # Any other file is left to the other formats.
            report.note(f"{source.name}, line 1: {error}")
    return None


def batches(source: Source, offset: int = 0) -> Iterator[bytes]:
    """Stretches of whole lines from the byte `offset` on. A last line that is still being written is left out."""
    with source.open() as file:
        file.seek(max(offset - 1, 0))
        if offset and file.read(1) not in (b"\n", b""):
            raise InputError(f"{source.name}: has changed since a part of it was stored. Import it as it was written.")
        rest = b""
        while data := file.read(BATCH_BYTES):
            lines, newline, rest = (rest + data).rpartition(b"\n")
            if newline:
                yield lines + newline
            if len(rest) > MAX_LINE_BYTES:
                raise InputError(f"{source.name}: has a line of over {MAX_LINE_BYTES // 2**20} MiB.")


def read_cases(streams: Sequence[StreamFile], summary: Summary) -> Iterator[Case]:
    """The groups that no resume has superseded. `summary` counts them, and the points."""
    for stream in streams:
        others = (one.opened for one in streams if one is not stream and one.opened.run == stream.opened.run)
        rewinds = [(one.from_step, one.time) for one in others if one.from_step is not None]
        for time, body in _bodies(stream.source, summary.report):
            if is_superseded(body.step, time, rewinds):
                continue
            if isinstance(body, Points):
                summary.points += len(body.values)
            else:
                summary.count(body.group)
                yield case_of(body)


def summary_of(streams: Sequence[StreamFile], report: ImportReport) -> Summary:
    summary = Summary(report)
    for _ in read_cases(streams, summary):
        pass
    return summary


def _bodies(source: Source, report: ImportReport) -> Iterator[tuple[float, Points | GroupFinished]]:
    try:
        for number, line in enumerate((line for batch in batches(source) for line in batch.split(b"\n")[:-1]), 1):
            if number > 1 and line.strip():
                try:
                    time, body = read_line(line)
                except InputError as error:
                    report.note(f"{source.name}, line {number}: {error}")
                    continue
                if isinstance(body, Points | GroupFinished):
                    yield time, body
    except InputError as error:
        report.note(error)
