"""Points land in one staging row per write, and are compacted into binary chunks per key."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from django.db.models import Count, Sum
from numpy.typing import NDArray

from dashboard.fields import storable
from dashboard.metrics.models import Chunk, Write
from dashboard.runs.models import Run
from trainer.events import Event, Measured

POINT = np.dtype([("number", "<i8"), ("step", "<i8"), ("time", "<f8"), ("value", "<f8")])
KEY_INDEX = np.dtype("<u4")
MAX_STAGED_WRITES = 200
MAX_STAGED_POINTS = 50_000

Points = NDArray[np.void]


def append(run: Run, events: Sequence[Event]) -> None:
    """Stores the events' points. The caller holds the lock on the run's row."""
    keys: dict[str, int] = {}
    key_indexes, points = [], []
    for event in events:
        if isinstance(event.body, Measured):
            for key, value in event.body.values.items():
                key_indexes.append(keys.setdefault(key, len(keys)))
                points.append((event.number, event.body.step, event.time, value))
    if not points:
        return
    Write.objects.create(
        run=run,
        last_number=points[-1][0],
        keys=[storable(key) for key in keys],
        size=len(points),
        key_indexes=np.array(key_indexes, KEY_INDEX).tobytes(),
        points=np.array(points, POINT).tobytes(),
    )
    staged = run.write_set.aggregate(writes=Count("pk"), points=Sum("size"))
    if staged["writes"] >= MAX_STAGED_WRITES or staged["points"] >= MAX_STAGED_POINTS:
        _compact(run)


def read(run: Run, keys: Collection[str] | None = None, after: int = 0) -> dict[str, Points]:
    """Each key's points from events after `after` and through `run.cursor`, by step, without superseded ones."""
    writes = run.write_set.filter(last_number__gt=after)
    chunks = run.chunk_set.filter(last_number__gt=after)
    if keys is not None:
        keys = {storable(key) for key in keys}
        writes, chunks = writes.filter(keys__overlap=list(keys)), chunks.filter(key__in=keys)

    # Staged rows are read first, so a compaction in between shows a point twice instead of never.
    parts = defaultdict(list)
    for key, points in _by_key(writes):
        if keys is None or key in keys:
            parts[key].append(points)
    for key, data in chunks.values_list("key", "points"):
        parts[key].append(np.frombuffer(data, POINT))

    superseded = list(run.rewinds.values_list("kept_through", "number"))
    series = {key: _current(np.concatenate(parts[key]), after, run.cursor, superseded) for key in sorted(parts)}
    return {key: points for key, points in series.items() if len(points)}


def keys(run: Run) -> list[str]:
    staged = [key for names in run.write_set.values_list("keys", flat=True) for key in names]
    return sorted({*staged, *run.chunk_set.values_list("key", flat=True).distinct()})


def _current(points: Points, after: int, through: int, superseded: Iterable[tuple[int, int]]) -> Points:
    """Where a step was written twice, the later value counts."""
    numbers = points["number"]
    wanted = (after < numbers) & (numbers <= through)
    for kept_through, reopened in superseded:
        wanted &= (numbers <= kept_through) | (reopened < numbers)
    points = points[wanted]
    points = points[np.lexsort((points["number"], points["step"]))]
    is_last = np.ones(len(points), bool)
    is_last[:-1] = points["step"][:-1] != points["step"][1:]
    return points[is_last]


def _compact(run: Run) -> None:
    Chunk.objects.bulk_create(
        Chunk(run=run, key=key, last_number=points["number"].max(), points=points.tobytes())
        for key, points in _by_key(run.write_set.all())
    )
    run.write_set.all().delete()


def _by_key(writes: Iterable[Write]) -> Iterator[tuple[str, Points]]:
    keys: dict[str, int] = {}
    key_indexes, points = [], []
    for write in writes:
        shared_index = np.array([keys.setdefault(key, len(keys)) for key in write.keys])
        key_indexes.append(shared_index[np.frombuffer(write.key_indexes, KEY_INDEX)])
        points.append(np.frombuffer(write.points, POINT))
    if points:
        owners = np.concatenate(key_indexes)
        ordered = np.concatenate(points)[np.argsort(owners, kind="stable")]
        yield from zip(keys, np.split(ordered, np.cumsum(np.bincount(owners))[:-1]), strict=True)
