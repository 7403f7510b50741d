"""From the bytes of a file, however it was saved, to numbered JSON rows."""

import codecs
import difflib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.errors import InputError

MAX_BYTES = 2**30

_SPACE = re.compile(r"\s*")
_CONTENT = re.compile(r"[^\s,\ufeff\x1a]")  # Joined files hold a BOM each, and rows cut from an array a comma.
_NEXT_ROW = re.compile(r'\n(?=[^\s}\]]|[ \t]*\{")')  # The inner lines of an indented object start no row.
_DECODER = json.JSONDecoder()


class RowError(InputError):
    """One row cannot be used. The message leaves out the file and the line."""


@dataclass(frozen=True)
class Row:
    line: int
    fields: dict[str, Any] = field(default_factory=dict)
    fault: str = ""  # Why the row has no fields.

    def require(self, key: str) -> Any:
        if self.fields.get(key) is None:
            guess = closest(key, self.fields.keys() - {key})
            raise RowError(f'no "{key}" field.' + (f' Found "{guess}": did you mean that?' if guess else " Add it."))
        return self.fields[key]

    def text(self, key: str, default: str | None = None) -> str:
        """A text field with Unix line endings, required unless it has a default."""
        if default is not None and self.fields.get(key) is None:
            return default
        return _text(self.require(key), f'"{key}" must be text.')

    def texts(self, key: str) -> list[str]:
        """A list of texts, empty when the field is missing."""
        values, complaint = self.fields.get(key) or [], f'"{key}" must be a list of texts.'
        if not isinstance(values, list):
            raise RowError(complaint)
        return [_text(value, complaint) for value in values]

    def identifier(self, key: str) -> str:
        value = self.require(key)
        if type(value) is int or (type(value) is float and value.is_integer()):  # pandas writes 7.0 for 7.
            return str(int(value))
        return _text(value, f'"{key}" must be text or a whole number.')


def closest(word: str, candidates: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), sorted(candidates), n=1)), None)


def read_file(path: Path | str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Give the path of a file.") from None


def read_rows(data: bytes, name: str) -> list[Row]:
    """The rows of JSON Lines, of a JSON array, or of objects that each span several lines."""
    text = _decode(_decompress(data, name), name).replace("\r\n", "\n").replace("\r", "\n")
    return list(_array(text, name) if text.lstrip().startswith("[") else _sequence(text))


def _text(value: object, complaint: str) -> str:
    if not isinstance(value, str):
        raise RowError(complaint)
    return value.replace("\r\n", "\n")


def _decompress(data: bytes, name: str) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{name}: the gzip file is damaged or cut short. Copy or download it again.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{name}: unpacks to more than {MAX_BYTES // 2**20} MiB. Split it into several files.")
    return data


def _decode(data: bytes, name: str) -> str:
    if data.startswith((b"PAR1", b"PK\x03\x04")):
        raise InputError(f"{name}: a Parquet, zip or spreadsheet file. Save it as JSON Lines.")
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{name}: a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")
    encoding = json.detect_encoding(data.removeprefix(codecs.BOM_UTF8))
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: not {encoding.upper()} text. Save the file as UTF-8.") from None


def _sequence(text: str) -> Iterator[Row]:
    position, line = 0, 1
    while match := _CONTENT.search(text, position):
        start = match.start()
        line += text.count("\n", position, start)
        try:
            value, position = _DECODER.raw_decode(text, start)
            row = _row(line, value)
        except (ValueError, RecursionError) as error:
            row = Row(line, fault=f"not valid JSON ({_cause(error)}). Write one whole object on each line.")
        if row.fault:
            following = _NEXT_ROW.search(text, start)
            position = following.start() if following else len(text)
        yield row
        line += text.count("\n", start, position)


def _array(text: str, name: str) -> Iterator[Row]:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        raise InputError(f"{name}, line {line}: not valid JSON ({_cause(error)}). Mend the array there.") from None
    position, counted, line = text.index("["), 0, 1
    for value in values:  # A second pass, for the line on which each row starts.
        start = _skip_space(text, position + 1)
        line += text.count("\n", counted, start)
        yield _row(line, value)
        counted, position = start, _skip_space(text, _DECODER.raw_decode(text, start)[1])


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _row(line: int, value: object) -> Row:
    return Row(line, value) if isinstance(value, dict) else Row(line, fault="not a JSON object. A row is one {...}.")


def _cause(error: Exception) -> str:
    return error.msg.removesuffix(" at").lower() if isinstance(error, json.JSONDecodeError) else "too large or deep"
