"""Per-token arrays as one compressed blob: a header of counts, each array in little-endian, and the texts as JSON."""

import json
import struct
import zlib

import numpy as np

from rankwise.errors import StorageError
from rankwise.records import Tokens

VERSION = 2
# For each version, the header: the version, then the length of each array. Version 1 has no array of forks.
HEADERS = {1: struct.Struct("<5I"), 2: struct.Struct("<6I")}


def pack(tokens: Tokens) -> bytes:
    """Log-probabilities and entropies keep single precision, which is what the sampler computes them in."""
    arrays = [
        np.array(tokens.ids, "<i4"),
        np.array(tokens.spans, "<i4"),
        np.array(tokens.logprobs, "<f4"),
        np.array(tokens.entropies, "<f4"),
        np.array(tokens.forks, "<i4"),
    ]
    header = HEADERS[VERSION].pack(VERSION, *(array.size for array in arrays))
    return zlib.compress(header + b"".join(array.tobytes() for array in arrays) + json.dumps(tokens.texts).encode())


def unpack(blob: bytes) -> Tokens:
    data = zlib.decompress(blob)
    version = int.from_bytes(data[:4], "little")
    if not (header := HEADERS.get(version)):
        raise StorageError(f"These tokens are stored in format {version}, from a newer Rankwise. Upgrade this one.")
    _, *sizes = header.unpack_from(data)
    numbers = np.frombuffer(data, "<i4", sum(sizes), header.size)
    ids, spans, logprobs, entropies, forks = np.split(numbers, np.cumsum(sizes[:4]))
    return Tokens(
        ids=ids.tolist(),
        forks=forks.tolist(),
        spans=spans.reshape(-1, 2).tolist(),
        logprobs=logprobs.view("<f4").tolist(),
        entropies=entropies.view("<f4").tolist(),
        texts=json.loads(data[header.size + numbers.nbytes :]),
    )
