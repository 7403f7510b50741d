"""From bytes to text with Unix line endings, in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

Other encodings are refused, since a guess among them often gives wrong text without any error.
"""

import codecs
import io
import json
from collections.abc import Generator

from rankwise.errors import InputError
from trainer.files import limits
from trainer.files.sources import Source

CHUNK_BYTES = 2**20


def text_chunks(source: Source) -> Generator[str, None, None]:
    with source.open() as stream:
        data, line = stream.read(CHUNK_BYTES), source.start.line
        encoding = "utf-8" if source.is_continuation else json.detect_encoding(data.removeprefix(codecs.BOM_UTF8))
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        is_first = True
        while True:
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                line += error.object.count(b"\n", 0, error.start)
                message = f"{source.name}, line {line}: not {encoding.upper()} text. Save it as UTF-8."
                raise InputError(message) from None
            yield text.lstrip("\ufeff") if is_first else text
            if not data:
                return
            data, line, is_first = stream.read(CHUNK_BYTES), line + text.count("\n"), False


def read_text(source: Source) -> str:
    chunks, size = [], 0
    for chunk in text_chunks(source):
        chunks.append(chunk)
        check_row(source, 1, size := size + len(chunk), weight=size)
    return "".join(chunks)


def room_for_row(source: Source) -> int:
    return min(limits.MAX_ROW_WEIGHT, limits.room_to_hold(source.stored))


def check_row(source: Source, line: int, chars: int, weight: int) -> None:
    if chars > limits.MAX_ROW_CHARS:
        raise InputError(
            f"{source.name}, line {line}: more than {limits.MAX_ROW_CHARS // limits.MIB} MiB in one row. "
            "Write one on each line."
        )
    if weight > (room := room_for_row(source)):
        fix = "Unpack the file yourself" if room < limits.MAX_ROW_WEIGHT else "Write one on each line"
        raise InputError(
            f"{source.name}, line {line}: one row would take more than {room // limits.MIB} MiB of memory, "
            f"the limit for a file of this size. {fix}, or shorten it."
        )
