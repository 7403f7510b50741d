"""Adds imported passages to the trigram index, which takes several times as long as importing them.

A search finds a passage whether or not it is in the index. The index only makes that quicker.
"""

import time

from django.db import transaction

from dashboard.search.models import Passage

BATCH_PASSAGES = 100


def index_waiting(seconds: float) -> None:
    """Works for about this long, or until none waits. Several workers share the work."""
    deadline = time.monotonic() + seconds
    while _index_batch() and time.monotonic() < deadline:
        pass


@transaction.atomic
def _index_batch() -> int:
    waiting = Passage.objects.filter(is_indexed=False).order_by("pk").select_for_update(skip_locked=True)
    ids = list(waiting.values_list("pk", flat=True)[:BATCH_PASSAGES])
    return Passage.objects.filter(pk__in=ids).update(is_indexed=True)
