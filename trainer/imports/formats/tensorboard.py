"""The scalars in TensorBoard's event files: protocol buffers, each framed by its length and two checksums.

They are read by field number, since the packages that hold their schema bring a server with them, or load torch.
"""

import struct
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from rankwise.errors import InputError
from trainer.files import Source
from trainer.imports.records import Point

FORMAT = "tensorboard"

_MAX_RECORD_BYTES = 2**30
_FLOAT, _DOUBLE = 1, 2  # TensorProto's dtypes.
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.


def fits(source: Source) -> bool:
    head = source.head(64)
    return b"brain.Event:" in head or (not head and "tfevents" in source.file_name)


def read(source: Source) -> Iterator[Point]:
    with source.open() as stream:
        while header := stream.read(12):
            offset, length = source.start.byte + stream.tell() - len(header), int.from_bytes(header[:8], "little")
            try:
                if header[8:] != _checksum(header[:8]) or length > _MAX_RECORD_BYTES:
                    raise ValueError
                record = stream.read(length)
                if stream.read(4) != _checksum(record):
                    raise ValueError
                yield from _points(dict(_fields(record)))
            except (ValueError, TypeError, AttributeError, DecodeError, struct.error):
                raise InputError(
                    f"{source.name}, byte {offset}: damaged or cut short. The points before are kept."
                ) from None


def whole_records(stream: IO[bytes]) -> Iterator[bytes]:
    """The bytes of each record, without a half-written last one. A damaged header is left for `read` to report."""
    while len(header := stream.read(12)) == 12:
        length = int.from_bytes(header[:8], "little")
        rest = length + 4 if header[8:] == _checksum(header[:8]) and length <= _MAX_RECORD_BYTES else 0
        if len(record := stream.read(rest)) < rest:
            return
        yield header + record


def _points(event: dict[int, Any]) -> Iterator[Point]:
    """Event has wall_time 1, step 2 and summary 5. Each value in that has tag 1, and simple_value 2 or tensor 8."""
    time = struct.unpack("<d", event[1])[0] if 1 in event else None
    for _, encoded in _fields(event.get(5, b"")):
        value = dict(_fields(encoded))
        tensor = dict(_fields(value.get(8, b"")))
        code = "<d" if tensor.get(1) == _DOUBLE else "<f"
        number = value.get(2)
        if not number and tensor.get(1) in (_FLOAT, _DOUBLE):
            number = tensor.get(4) or tensor.get(5) or tensor.get(6)
        if number and len(number) == struct.calcsize(code):  # Anything else is a histogram, an image or text.
            tag = value.get(1, b"").decode(errors="replace")
            yield Point(tag, event.get(2, 0), struct.unpack(code, number)[0], time)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number and value. A float is given as its bytes."""
    for field in UnknownFieldSet(Empty.FromString(message)):
        size = _FIXED_BYTES.get(field.wire_type)
        yield field.field_number, field.data.to_bytes(size, "little") if size else field.data


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TFRecord masks it."""
    crc: int = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
