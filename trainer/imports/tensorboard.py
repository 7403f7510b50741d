"""The scalars in TensorBoard's event files: protocol buffers, each framed by its length and two checksums."""

import struct
from collections.abc import Iterator
from typing import Any

from rankwise.errors import InputError
from trainer.files import Source
from trainer.imports.pieces import Point

FORMAT = "tensorboard"

_MAX_RECORD_BYTES = 2**30
_FLOAT, _DOUBLE = 1, 2  # TensorProto's dtypes.


def fits(source: Source) -> bool:
    head = source.head(64)
    return b"brain.Event:" in head or (not head and "tfevents" in source.file_name)


def read(source: Source) -> Iterator[Point]:
    with source.open() as stream:
        while header := stream.read(12):
            offset, length = stream.tell() - len(header), int.from_bytes(header[:8], "little")
            try:
                if header[8:] != _checksum(header[:8]) or length > _MAX_RECORD_BYTES:
                    raise ValueError
                if len(record := stream.read(length + 4)) < length + 4:
                    raise ValueError
                yield from _points(dict(_fields(record[:-4])))
            except (ValueError, TypeError, IndexError, AttributeError, struct.error):
                raise InputError(
                    f"{source.name}, byte {offset}: damaged or cut short. The points before are kept."
                ) from None


def _points(event: dict[int, Any]) -> Iterator[Point]:
    """Event has wall_time 1, step 2 and summary 5. Each value in that has tag 1, and simple_value 2 or tensor 8."""
    time = struct.unpack("<d", event[1])[0] if 1 in event else None
    for _, encoded in _fields(event.get(5, b"")):
        value = dict(_fields(encoded))
        tensor = dict(_fields(value.get(8, b"")))
        code = "<d" if tensor.get(1) == _DOUBLE else "<f"
        number = value.get(2) or (
            tensor.get(1) in (_FLOAT, _DOUBLE) and (tensor.get(4) or tensor.get(5) or tensor.get(6))
        )
        if number and len(number) == struct.calcsize(code):  # Anything else is a histogram, an image or text.
            yield Point(
                value.get(1, b"").decode(errors="replace"), event.get(2, 0), struct.unpack(code, number)[0], time
            )


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        if key & 7 == 0:
            number, position = _varint(message, position)
            yield key >> 3, number
        else:
            length, position = _varint(message, position) if key & 7 == 2 else (8 if key & 7 == 1 else 4, position)
            yield key >> 3, message[position : (position := position + length)]


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, position = value | (data[position] & 127) << shift, position + 1
        if data[position - 1] < 128:
            return value, position
    raise ValueError


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TFRecord masks it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
