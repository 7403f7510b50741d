"""How far a file may grow as it is read. Each limit follows the bytes that it takes on disk.

So a large file is read whatever it holds, and a small one cannot fill the memory, however well it is packed.
"""

import re
from collections.abc import Iterable
from itertools import islice

MIB = 2**20
MAX_ROW_CHARS = 256 * MIB  # Of one row, or of a file that is read whole.
MAX_ROW_WEIGHT = 512 * MIB
MAX_UNPACKED_BYTES = 64 * 2**30

# Each pair is a size that any file may reach, and a multiple of its size on disk. Real logs grow 5 to 100 times.
FREELY_UNPACKED_BYTES, MAX_GROWTH = 256 * MIB, 500
FREELY_HELD_BYTES, MAX_HELD_GROWTH = 16 * MIB, 200
FREELY_COUNTED_BYTES = 128 * MIB  # Of one column of lists in Parquet, while their items are counted.

VALUE_BYTES, CONTAINER_BYTES = 32, 128  # About what Python takes for a short value, and for a list or an object.

MAX_PYTHON_TOKENS = 300_000  # Python's parser takes up to a kilobyte for each.

# A word, a sign or a plain string, with any comma after it. Other strings count word by word.
_PYTHON_TOKEN = re.compile(r"""(?:(?<![\w'"])(?:'[^'"\\\n#]*+'|"[^'"\\\n#]*+")|-?[\d.]++|\w++|\S),?""")


def weight(text: str, separators: Iterable[str] = ",") -> int:
    """About the bytes that a text takes once it is parsed. Marks inside strings count, since those may be JSON too."""
    return len(text) + VALUE_BYTES * sum(map(text.count, separators)) + CONTAINER_BYTES * sum(map(text.count, "[{"))


def is_parsable(python: str, most: int = MAX_PYTHON_TOKENS) -> bool:
    return len(python) <= most or next(islice(_PYTHON_TOKEN.finditer(python), most, None), None) is None


def room_to_hold(stored: int) -> int:
    """The bytes that may be in memory at one time, for a file that takes `stored` bytes on disk."""
    return max(FREELY_HELD_BYTES, MAX_HELD_GROWTH * stored)


def room_to_unpack(stored: int) -> int:
    """The bytes that such a file may unpack to in all."""
    return min(MAX_UNPACKED_BYTES, max(FREELY_UNPACKED_BYTES, MAX_GROWTH * stored))
