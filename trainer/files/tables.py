"""Tells JSON, Parquet and CSV apart by their content, and streams the rows of the last."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice, repeat
from typing import NamedTuple

from rankwise.errors import InputError
from trainer.files import limits, text
from trainer.files.json_rows import json_rows
from trainer.files.non_data import SECOND_HEADER, is_second_header, marking_totals, names_better
from trainer.files.rows import Row, field_name
from trainer.files.sources import ReadWholeError, Source

DELIMITERS = ",;\t|"
MAX_COLUMNS, MAX_EMPTY_ROWS = 20_000, 2**20  # No spreadsheet has more.
_SAMPLE_LINES, _SAMPLE_RECORDS, _MAX_HEADERS, _MAX_NAME_CHARS = 2000, 30, 3, 100
_SETTLING_RECORDS = 10
_JSON = re.compile(r"""(?:[^{\["\n]*\n)*\s*(?:\{|\[\s*(?:[{\[\]]|$))""")  # Perhaps under a title.
_REFUSED = {
    (0, b"version https://git-lfs"): "a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.",
    (0, b"PK\x03\x04"): "a zip archive inside a folder or another archive. Name it itself, or unpack it.",
    (0, b"\xd0\xcf\x11\xe0"): "a spreadsheet. Save it as CSV.",
    (0, b"\x28\xb5\x2f\xfd"): "packed with zstd. Unpack it, or use gzip or zip.",
    (257, b"ustar"): "a tar archive. Unpack it, or use zip.",
}

csv.field_size_limit(limits.MAX_ROW_CHARS)


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    is_settled: bool  # It was told from enough rows that later ones will not put it in doubt.


def read_rows(source: Source) -> Iterator[Row]:
    """Raises InputError for a fault that leaves the rest of the file unreadable."""
    if source.is_continuation:
        return marking_totals(partial(_later_rows, source), source) if "header" in source.memory else json_rows(source)
    head = source.head(512)
    if head.startswith(b"PAR1"):
        from trainer.files.parquet_rows import parquet_rows  # Arrow is slow to load, and seldom needed.

        return marking_totals(partial(parquet_rows, source), source)
    for (offset, mark), reason in _REFUSED.items():
        if head.startswith(mark, offset):
            raise InputError(f"{source.name}: {reason}")
    with closing(text.text_chunks(source)) as chunks:
        start = next((chunk for chunk in chunks if chunk.strip()), "{").lstrip()
    is_table = source.file_name.lower().endswith((".csv", ".tsv")) and not start.startswith(('{"', "[{"))
    if is_table or not _JSON.match(start[:4096]):
        return marking_totals(partial(_csv_rows, source), source)
    return json_rows(source)


def _csv_rows(source: Source) -> Iterator[Row]:
    sample = _sample(source)
    delimiter, header_line = _layout(sample, source)
    starts, first = zip(*_records(sample[header_line:], delimiter), strict=True)
    headers = 1  # How many of the first records are not data.
    while headers < min(len(first), _MAX_HEADERS) and is_second_header(first[0], first[headers], first[headers + 1 :]):
        headers += 1
    titles = 1 if headers > 1 and names_better(first[0], first[1]) else 0
    header, *extra_headers = (header_line + start for start in starts[titles:headers])
    lines = _Lines(source, delimiter)
    rest = islice(lines, header, None)
    names = _names(next(csv.reader(rest, delimiter=delimiter, strict=True)), header, source)
    is_settled = len(starts) >= _SETTLING_RECORDS
    source.memory["header"] = _Header(names, delimiter, is_settled)
    return _rows_under(source.memory["header"], {start + 1 for start in extra_headers}, lines, rest, source)


def _later_rows(source: Source) -> Iterator[Row]:
    header: _Header = source.memory["header"]
    if not header.is_settled:
        raise ReadWholeError
    lines = _Lines(source, header.delimiter)
    return _rows_under(header, set(), lines, iter(lines), source)


def _names(cells: list[str], header_line: int, source: Source) -> list[str]:
    names = [name.strip() for name in cells]
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{source.name}, line {header_line + 1}: more than {MAX_COLUMNS:,} columns. Remove some.")
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f'{source.name}, line {header_line + 1}: two columns are named "{twice[0]}". Rename one.')
    return names


def _rows_under(
    header: _Header, extra_headers: set[int], lines: "_Lines", rest: Iterator[str], source: Source
) -> Iterator[Row]:
    names, delimiter = header.names, header.delimiter
    records = csv.reader(rest, delimiter=delimiter, strict=True)
    known, empty = set(_as_names(names)) - {""}, 0
    initials = {name[0] for name in known}  # They rule out most cells quickly.
    while True:
        line = lines.start_row()
        try:
            if (cells := next(records, None)) is None:
                return
        except csv.Error as error:
            yield Row(line, fault=f'not valid CSV ({error}). Put the cell in quotes, and double each " inside it.')
            continue
        if not any(map(str.strip, cells)):
            if (empty := empty + 1) > MAX_EMPTY_ROWS:
                raise InputError(
                    f"{source.name}, line {line}: more than {MAX_EMPTY_ROWS:,} consecutive empty rows. Remove them."
                )
            continue
        empty = 0
        repeated = known.intersection(
            _as_names(cell for cell in cells if cell.lstrip('\ufeff "')[:1].lower() in initials)
        )
        if known and repeated == known and len(set(given := [*filter(None, _as_names(cells))])) == len(given):
            names = [cell.strip("\ufeff \t") for cell in cells]  # Files were joined, perhaps with another order.
            source.memory["header"] = header._replace(names=names)
        elif line in extra_headers:
            yield Row(line, fault=SECOND_HEADER)
        elif len(repeated) > max(1, len(known) // 2):
            raise InputError(f"{source.name}, line {line}: a second header, with other columns. Split the file there.")
        elif any(cell.strip() for cell in cells[len(names) :]):
            yield Row(
                line, fault=f"{len(cells)} cells under {len(names)} columns. Quote each cell with {delimiter!r} in it."
            )
        else:
            padded = zip(names, chain(cells, repeat("")), strict=False)
            size = lines.weight + limits.VALUE_BYTES * len(names)
            yield Row.of(line, {name: cell or None for name, cell in padded if name}, size=size)


def _as_names(cells: Iterable[str]) -> Iterator[str]:
    return (field_name(cell.strip('\ufeff"')) for cell in cells if len(cell) < _MAX_NAME_CHARS)


def _records(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The first records that are not empty, each with the number of its first line, from 0."""
    reader, start, records = csv.reader(lines, delimiter=delimiter), 0, []
    for cells in islice(reader, _SAMPLE_RECORDS):
        if any(map(str.strip, cells)):
            records.append((start, cells))
        start = reader.line_num
    return records


def _layout(lines: list[str], source: Source) -> tuple[str, int]:
    """The delimiter, and the header's line from 0: a line of names that is as wide as most rows below it.

    A title with a comma can be as wide as the rows too, if they hold decimal commas. So the header is the line whose
    rows begin first, and of two such lines the one nearer to its rows. If no line fits, it is the first with names.
    """
    choices = []
    for delimiter in DELIMITERS:
        records = _records(lines, delimiter)
        for index, (start, cells) in enumerate(records):
            names, below = [cell for cell in cells if cell.strip()], records[index + 1 :]
            if len(names) > 1 and all(len(name) < _MAX_NAME_CHARS and "\n" not in name for name in names):
                as_wide = [line for line, row in below if len(row) == len(cells)]
                rank = (as_wide[0], -start) if 2 * len(as_wide) > len(below) else (len(lines), start)
                choices.append((rank, -len(names), delimiter, start))
    if not choices:
        raise InputError(f"{source.name}, line 1: neither JSON nor a table with a header of two or more columns.")
    _, _, delimiter, start = min(choices)
    return delimiter, start


def _sample(source: Source) -> list[str]:
    lines, sample, weight = _Lines(source, DELIMITERS), [], 0
    for line in islice(lines, _SAMPLE_LINES):
        sample.append(line)
        if (weight := weight + lines.weight) > limits.FREELY_HELD_BYTES:
            break
        lines.start_row()
    return sample


class _Lines:
    """A text's lines. A row may span many, and is held to its limits while it is read."""

    def __init__(self, source: Source, delimiters: str) -> None:
        self.weight = 0  # Of the row so far.
        self._source, self._separators = source, {*delimiters, ","}
        self._chars, self._count, self._first_line = 0, source.start.line - 1, source.start.line

    def start_row(self) -> int:
        """The number of its first line."""
        self.weight, self._chars, self._first_line = 0, 0, self._count + 1
        return self._first_line

    def __iter__(self) -> Iterator[str]:
        parts: list[str] = []
        for chunk in text.text_chunks(self._source):
            for part in io.StringIO(chunk, newline="\n"):
                parts.append(part)
                self._chars, self.weight = self._chars + len(part), self.weight + limits.weight(part, self._separators)
                if self.weight > limits.MIB:
                    text.check_row(self._source, self._first_line, self._chars, self.weight)
                if part.endswith("\n"):
                    line, parts, self._count = "".join(parts), [], self._count + 1
                    yield line
        yield "".join(parts)
