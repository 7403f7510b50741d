"""Per-token arrays as one compressed blob: a header of counts, each array in little-endian, and the texts as JSON."""

import json
import struct
import zlib

import numpy as np

from rankwise.errors import StorageError
from rankwise.records import Tokens

VERSION = 1
HEADER = struct.Struct("<5I")  # The version, then the length of each array.


def pack(tokens: Tokens) -> bytes:
    """Log-probabilities and entropies keep single precision, which is what the sampler computes them in."""
    arrays = [
        np.array(tokens.ids, "<i4"),
        np.array(tokens.spans, "<i4"),
        np.array(tokens.logprobs, "<f4"),
        np.array(tokens.entropies, "<f4"),
    ]
    header = HEADER.pack(VERSION, *(array.size for array in arrays))
    return zlib.compress(header + b"".join(array.tobytes() for array in arrays) + json.dumps(tokens.texts).encode())


def unpack(blob: bytes) -> Tokens:
    data = zlib.decompress(blob)
    version, *sizes = HEADER.unpack_from(data)
    if version != VERSION:
        raise StorageError(f"These tokens are stored in format {version}, from a newer Rankwise. Upgrade this one.")
    numbers = np.frombuffer(data, "<i4", sum(sizes), HEADER.size)
    ids, spans, logprobs, entropies = np.split(numbers, np.cumsum(sizes)[:-1])
    return Tokens(
        ids=ids.tolist(),
        spans=spans.reshape(-1, 2).tolist(),
        logprobs=logprobs.view("<f4").tolist(),
        entropies=entropies.view("<f4").tolist(),
        texts=json.loads(data[HEADER.size + numbers.nbytes :]),
    )
