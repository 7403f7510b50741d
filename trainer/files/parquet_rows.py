"""Streams the rows of a Parquet file. It stores a repeated value once, so each row group is measured before it is read.

The sizes of pages are those that the file's footer gives.
"""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, parquet

from rankwise.errors import InputError
from trainer.files import limits, text
from trainer.files.rows import Row
from trainer.files.sources import Source

BATCH_ROWS, BATCH_BYTES = 64, 4 * limits.MIB
_MEASURED_ROWS = 1024
_CELL_BYTES, _LEVEL_BYTES = 8, 4  # What Arrow takes for a value, and for its place in each list around it.


def parquet_rows(source: Source) -> Iterator[Row]:
    with source.open() as stream:
        try:
            file, number, total = _open(stream), 0, 0
            texts = [index for index, leaf in enumerate(file.schema) if leaf.physical_type == "BYTE_ARRAY"]
            coded = _open(stream, metadata=file.metadata, read_dictionary=texts, arrow_extensions_enabled=False)
            for group in range(file.num_row_groups):
                size, row_size = _measure(coded, group, source)
                source.check_unpacked(total := total + size)
                rows = max(1, min(BATCH_ROWS, BATCH_BYTES // (row_size + 1)))
                for batch in file.iter_batches(rows, [group], use_threads=False):
                    each = batch.nbytes // len(batch)
                    for value in batch.to_pylist():
                        yield Row.of(number := number + 1, value, size=each)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"{source.name}: the Parquet file is damaged or cut short ({error}).") from None


def _open(stream: IO[bytes], **options: Any) -> parquet.ParquetFile:
    return parquet.ParquetFile(stream, buffer_size=text.CHUNK_BYTES, pre_buffer=False, **options)


def _measure(coded: parquet.ParquetFile, group: int, source: Source) -> tuple[int, int]:
    """The bytes of a row group once it is read, and those to expect of one row."""
    facts, room = coded.metadata.row_group(group), limits.room_to_hold(source.stored)
    rows, chunks = max(1, facts.num_rows), [facts.column(index) for index in range(facts.num_columns)]
    widths = [max(_CELL_BYTES, leaf.length) for leaf in coded.schema]
    pages = sum(chunk.total_uncompressed_size for chunk in chunks)  # Any one page may hold the whole of its column.
    if pages > room or sum(widths) > room:
        raise _too_dense(source, room)
    items = [max(0, chunk.num_values - rows) for chunk in chunks]  # Of lists, past the first in each row.
    size = pages + sum((rows + count) * width for count, width in zip(items, widths, strict=True))
    source.check_unpacked(size)
    row_size = (size + sum(items) * limits.VALUE_BYTES) // rows
    lists = [count * (width + limits.VALUE_BYTES) for count, width in zip(items, widths, strict=True)]
    if pages + sum(lists) > room:  # Too much if one row has all the items, so they are counted.
        row_size = pages // rows + sum(widths)
        for index in np.flatnonzero(items).tolist():
            row_size += _most_items(coded, group, index, source) * (widths[index] + limits.VALUE_BYTES)
            if row_size > room:
                raise _too_dense(source, room)
    measured_rows = max(1, min(_MEASURED_ROWS, room // (row_size + 1)))
    for index, chunk in enumerate(chunks):
        if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
            repeated, longest = _repeated_text(coded, group, index, measured_rows)
            size, row_size = size + repeated, row_size + longest
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # Each value may begin with the whole of the one before.
            row_size += min(BATCH_BYTES, chunk.total_uncompressed_size)
            if chunk.total_compressed_size < chunk.num_values - rows:  # Lists, whose items add next to nothing.
                row_size += (chunk.num_values - rows) * chunk.total_uncompressed_size
    if row_size > (room := min(room, limits.MAX_ROW_WEIGHT)):
        raise _too_dense(source, room)
    return size, row_size


def _most_items(coded: parquet.ParquetFile, group: int, column: int, source: Source) -> int:
    """In one row of a column of lists. Arrow holds them while they are counted, in far less memory than Python."""
    chunk, leaf = coded.metadata.row_group(group).column(column), coded.schema.column(column)
    if chunk.physical_type == "BYTE_ARRAY" and "DELTA" in " ".join(chunk.encodings):
        return int(chunk.num_values)  # Arrow would unpack their text.
    room = max(limits.FREELY_COUNTED_BYTES, limits.room_to_hold(source.stored))
    if chunk.num_values * (max(_CELL_BYTES, leaf.length) + _LEVEL_BYTES * leaf.max_repetition_level) > room:
        raise _too_dense(source, room)
    batches = coded.reader.iter_batches(BATCH_ROWS, [group], [column], use_threads=False)
    return max((int(_item_counts(batch.column(0), np.arange(len(batch) + 1)).max()) for batch in batches), default=0)


def _item_counts(array: pa.Array, bounds: NDArray[Any]) -> NDArray[Any]:
    """For each row, at every depth. A row's part of the array lies between two of the bounds."""
    if isinstance(array, pa.ExtensionArray):
        return _item_counts(array.storage, bounds)
    if pa.types.is_struct(array.type):
        return _item_counts(array.field(0), bounds)
    if not pa.types.is_nested(array.type):
        return np.zeros(len(bounds) - 1, np.int64)
    inner = np.append(0, compute.list_value_length(array).fill_null(0).to_numpy().cumsum())[bounds]
    return np.asarray(np.diff(inner) + _item_counts(array.flatten(), inner))


def _repeated_text(coded: parquet.ParquetFile, group: int, column: int, rows: int) -> tuple[int, int]:
    """The bytes that a column's dictionary stands for: in all, and the most in one row."""
    total, longest, entries = 0, 0, None
    if "DELTA" in " ".join(coded.metadata.row_group(group).column(column).encodings):
        return total, longest  # Arrow cannot keep such pages coded.
    for batch in coded.reader.iter_batches(rows, [group], [column], use_threads=False):
        sizes, count = _text_sizes(batch.column(0))
        total, longest = total + int(sizes.sum()), max(longest, int(sizes.max(initial=0)))
        if entries and count > entries:  # The writer gave up on its dictionary, and the rest is stored in full.
            break
        entries = count
    return total, longest


def _text_sizes(array: pa.Array) -> tuple[NDArray[Any], int]:
    """The bytes of text in each item of one column, and the entries of its dictionary."""
    if pa.types.is_dictionary(array.type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return lengths.fill_null(0).to_numpy().astype(np.int64), len(array.dictionary)
    if isinstance(array, pa.ExtensionArray):
        return _text_sizes(array.storage)
    if pa.types.is_struct(array.type):
        return _text_sizes(array.flatten()[0])
    sizes, entries = _text_sizes(array.flatten())
    owners = np.repeat(np.arange(len(array)), compute.list_value_length(array).fill_null(0).to_numpy())
    return np.bincount(owners, sizes, len(array)), entries


def _too_dense(source: Source, room: int) -> InputError:
    return InputError(
        f"{source.name}: a row, or a group of rows, unpacks to more than {room // limits.MIB:,} MiB, "
        "the limit for a file of this size. Save it as JSON Lines."
    )
