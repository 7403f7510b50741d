"""Caches results that pages which poll would otherwise compute again and again."""

import hashlib
from collections.abc import Callable
from typing import TypeVar, cast

from django.core.cache import cache

SECONDS = 3600

T = TypeVar("T")


def cached(compute: Callable[[], T], *depends_on: object) -> T:
    """`depends_on` must hold all that the result can change with."""
    key = hashlib.sha256(repr((compute.__module__, compute.__qualname__, depends_on)).encode()).hexdigest()
    return cast(T, cache.get_or_set(key, compute, timeout=SECONDS))
