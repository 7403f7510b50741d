"""The order in which things are drawn. It is a function of the seed and a count, so a resume needs only the count."""

import random
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

from rankwise.seeds import derive_seed

T = TypeVar("T")


def draw(items: Sequence[T], start: int, count: int, seed: int) -> list[T]:
    """Draws `start` to `start + count` of an endless stream, in which each epoch is a new shuffle of all items."""
    places = (divmod(number, len(items)) for number in range(start, start + count))
    return [items[_shuffled(len(items), derive_seed(seed, epoch))[place]] for epoch, place in places]


@lru_cache(maxsize=64)
def _shuffled(size: int, seed: int) -> list[int]:
    return random.Random(seed).sample(range(size), size)
