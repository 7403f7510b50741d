"""Streams the objects of JSON Lines, of JSON arrays, or of objects that each span several lines.

It uses the standard library's decoder, since orjson and ijson refuse NaN and cannot keep very long integers.
"""

import json
import re
from collections.abc import Iterator

from rankwise.errors import InputError
from trainer.files import limits, text
from trainer.files.rows import Row
from trainer.files.sources import Source

_CONTENT = re.compile(r"[^\s,\ufeff\x1a]")  # Joined files hold a BOM each, and rows cut from an array a comma.
_NEXT_ROW = re.compile(r'\n(?=[^\s}\]]|[ \t]*\{")')  # The inner lines of an indented object start no row.
_DECODER = json.JSONDecoder()


def json_rows(source: Source) -> Iterator[Row]:
    """Reading goes on after a bad row, except inside an array, where nothing tells where the next row starts."""
    window, arrays, in_array = _Window(source), 0, False
    while window.skip_to(_CONTENT):
        if window.next_char == ("]" if in_array else "[") and (in_array or arrays or window.is_untouched):
            in_array = not in_array
            if in_array:
                arrays += 1
            window.advance(1)
            continue
        line, window.is_untouched = window.line, False
        try:
            value, length = window.decode()
            row = Row.of(line, value, arrays if in_array else 0, window.weight(length))
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too large or deep").removesuffix(" at").lower()
            fault = f"not valid JSON ({cause})."
            if in_array:
                line = window.line_at(getattr(error, "pos", window.position))
                raise InputError(f"{source.name}, line {line}: {fault} Mend the array there.") from None
            row = Row(line, fault=f"{fault} Write one whole object on each line.")
        yield row
        if row.fault and not in_array:
            window.skip_to(_NEXT_ROW)
        else:
            window.advance(length)
    if in_array:
        raise InputError(f"{source.name}, line {window.line}: not valid JSON (the array never ends). Is it cut short?")


class _Window:
    """The part of a text that is in memory, and a position in it."""

    def __init__(self, source: Source) -> None:
        self.position, self.line, self.is_untouched = 0, source.start.line, not source.is_continuation
        self._source = source
        self._chunks = text.text_chunks(source)
        self._text = ""

    @property
    def next_char(self) -> str:
        return self._text[self.position]

    def line_at(self, position: int) -> int:
        return self.line + self._text.count("\n", self.position, position)

    def weight(self, length: int) -> int:
        return limits.weight(self._text[self.position : self.position + length])

    def advance(self, length: int) -> None:
        self.line, self.position = self.line_at(self.position + length), self.position + length

    def skip_to(self, pattern: re.Pattern[str]) -> bool:
        """False when the text ends first."""
        while not (match := pattern.search(self._text, self.position)):
            self.advance(max(0, len(self._text) - self.position - 100))  # A match may straddle the end.
            if not self._read_more():
                self.advance(len(self._text) - self.position)
                return False
        self.advance(match.start() - self.position)
        return True

    def decode(self) -> tuple[object, int]:
        """The value here, and its length."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self.position)
                return value, end - self.position
            except json.JSONDecodeError as error:
                # No token spans two lines, so a fault before the last line is not for want of more text.
                if self._text.find("\n", error.pos) >= 0 or not self._read_more():
                    raise

    def _read_more(self) -> bool:
        """Doubles what is left, so that a long row is not parsed over and over."""
        parts, added = [self._text[self.position :]], 0
        text.check_row(self._source, self.line, len(parts[0]), weight := limits.weight(parts[0]))
        for chunk in self._chunks:
            parts.append(chunk)
            if (added := added + len(chunk)) > len(parts[0]):
                break
            if (weight := weight + limits.weight(chunk)) > text.room_for_row(self._source):
                break
        if added:
            self._text, self.position = "".join(parts), 0
        return added > 0
