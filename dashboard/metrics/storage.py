"""Points land in one staging row per write, and are compacted into binary chunks per key."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import psycopg
from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import F, Min, QuerySet
from django.db.models.functions import Coalesce
from numpy.typing import NDArray

from dashboard.fields import storable
from dashboard.metrics.models import Chunk, Key, Write
from dashboard.metrics.series import POINT, Points, is_ordered, thin
from dashboard.runs.models import Rewind, Run
from rankwise.events import Measured
from trainer.records.events import Event
from trainer.records.lines import LAST_STEP

KEY_INDEX = np.dtype("<u4")
MAX_STAGED_WRITES = 200
MAX_STAGED_POINTS = 50_000
OUTLINE_WIDTH = 16  # Of so many points in a row, an outline has the lowest and the highest.
STAGING_FIELDS = ("staged_writes", "staged_points")


_OPAQUE = np.dtype((np.void, POINT.itemsize))  # numpy copies these whole, and a POINT field by field.


class Row(NamedTuple):
    """The points of one event."""

    number: int
    step: int
    time: float
    values: Mapping[str, float]


class Staged(NamedTuple):
    """A write's columns. Its points' numbers count back from its last, so it can be packed before it is numbered."""

    last_number: int
    keys: list[str]
    key_indexes: bytes
    points: bytes


def pack(rows: Sequence[Row]) -> Staged:
    numbers, steps, times, values = zip(*rows, strict=True)
    names, counts = list(chain.from_iterable(values)), list(map(len, values))
    places = {key: place for place, key in enumerate(dict.fromkeys(names))}
    points = np.empty(len(names), POINT)
    points["number"] = np.repeat(numbers, counts) - numbers[-1]
    points["step"], points["time"] = np.repeat(steps, counts), np.repeat(times, counts)
    points["value"] = list(chain.from_iterable(one.values() for one in values))
    indexes = np.fromiter(map(places.__getitem__, names), KEY_INDEX)
    return Staged(numbers[-1], list(map(storable, places)), indexes.tobytes(), points.tobytes())


def append(run: Run, events: Sequence[Event]) -> None:
    """Stores the events' points. The caller holds the lock on the run's row, and saves its STAGING_FIELDS."""
    measured = ((event, event.body) for event in events if isinstance(event.body, Measured))
    stage(run, [Row(event.number, body.step, event.time, body.values) for event, body in measured if body.values])


def stage(run: Run, rows: Sequence[Row]) -> None:
    """Like `append`, for rows that each hold a point."""
    if rows:
        run.staged_writes += 1
        run.staged_points += sum(len(row.values) for row in rows)
        if is_full(run.staged_writes, run.staged_points):
            compact(run, pack(rows))
        else:
            Write.objects.create(run=run, **pack(rows)._asdict())


def is_full(staged_writes: int, staged_points: int) -> bool:
    return staged_writes >= MAX_STAGED_WRITES or staged_points >= MAX_STAGED_POINTS


def read(run: Run, keys: Collection[str] | None = None, after: int = 0) -> dict[str, Points]:
    """Each key's points from events after `after` and through `run.cursor`, by step, without superseded ones."""
    return read_many([run], keys, after)[run.pk]


def read_many(runs: Sequence[Run], keys: Collection[str] | None, after: int = 0) -> dict[int, dict[str, Points]]:
    """Like `read`, for several runs in three queries."""
    stored, superseded = _stored(runs, keys, after), defaultdict[int, list[Rewind]](list)
    for rewind in Rewind.objects.filter(run__in=runs):
        superseded[rewind.run_id].append(rewind)
    found = {}
    for run in runs:
        current = ((key, _current(all_, after, run.cursor, superseded[run.pk])) for key, all_ in stored[run.pk].items())
        found[run.pk] = {key: points for key, points in current if len(points)}
    return found


def outlines(run: Run, keys: Collection[str] | None) -> dict[str, Points]:
    """An eighth of each curve, with all its spikes. A curve where a point may have been replaced is left out."""
    stored = _stored([run], keys, after=0, outlined=True)[run.pk]
    if run.rewinds.exists():
        return {}
    return {key: points[points["number"] <= run.cursor] for key, points in stored.items() if is_ordered(points)}


def earliest_time(run: Run) -> float:
    """The time of the first point that is not superseded, or 0. Without a rewind, it lies in a first chunk."""
    if run.rewinds.exists():
        curves = list(read(run).values())
    else:
        firsts = run.chunk_set.values("key").annotate(first=Min("pk")).values("first")
        queries = (run.write_set.values_list("points"), Chunk.objects.filter(pk__in=firsts).values_list("points"))
        curves = [np.frombuffer(data, POINT) for query in queries for (data,) in _fetch_binary(query)]
    return min((float(points["time"].min()) for points in curves), default=0)


def _stored(
    runs: Sequence[Run], keys: Collection[str] | None, after: int, outlined: bool = False
) -> dict[int, dict[str, Points]]:
    """All stored points by run and key, in the order of their events, including superseded ones."""
    writes = Write.objects.filter(run__in=runs, last_number__gt=after)
    chunks = Chunk.objects.filter(run__in=runs, last_number__gt=after)
    if keys is not None:
        keys = {storable(key) for key in keys}
        writes, chunks = writes.filter(keys__overlap=list(keys)), chunks.filter(key__in=keys)

    # Staged rows are read first, so a compaction in between shows a point twice instead of never.
    staged = defaultdict[int, list[Staged]](list)
    parts = {run.pk: defaultdict[str, list[bytes]](list) for run in runs}
    for run_id, *write in _fetch_binary(writes.values_list("run", *Staged._fields)):
        staged[run_id].append(Staged(*write))
    column = Coalesce("outline", "points") if outlined else F("points")
    for run_id, key, _, data in sorted(_fetch_binary(chunks.values_list("run", "key", "last_number", column))):
        parts[run_id][key].append(data)
    for run_id, own in staged.items():
        for key, data in _by_key(own, keys):
            parts[run_id][key].append(data)
    return {
        run_id: {key: np.frombuffer(b"".join(pieces), POINT) for key, pieces in sorted(by_key.items())}
        for run_id, by_key in parts.items()
    }


def keys(run: Run) -> list[str]:
    staged = run.write_set.values_list("keys", flat=True).distinct()
    return sorted({*(key for names in staged for key in names), *run.key_set.values_list("name", flat=True)})


def _fetch_binary(query: QuerySet[Any, Any]) -> list[Any]:
    """Fetches rows in binary, since Django's cursor would have every byte sent as two hex digits."""
    try:
        sql, parameters = query.query.sql_with_params()
    except EmptyResultSet:  # Asked for no runs, or no keys.
        return []
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        return cursor.execute(sql, parameters, binary=True).fetchall()


def _current(points: Points, after: int, through: int, rewinds: Iterable[Rewind]) -> Points:
    """Where a step was written twice, the later value counts."""
    numbers = points["number"]
    wanted = (after < numbers) & (numbers <= through)
    for rewind in rewinds:
        if rewind.time is None:
            wanted &= (numbers <= rewind.kept_through) | (rewind.number < numbers)
        else:
            wanted &= (points["step"] <= rewind.step) | (rewind.time <= points["time"])
    points = points if wanted.all() else points[wanted]
    if is_ordered(points):
        return points
    points = points[np.lexsort((points["number"], points["step"]))]
    return points.compress(np.append(points["step"][:-1] != points["step"][1:], True))


def compact(run: Run, *more: Staged) -> None:
    """Turns staged writes into chunks. The caller holds the lock on the run's row, and saves its STAGING_FIELDS."""
    staged = [Staged(*write) for write in _fetch_binary(run.write_set.values_list(*Staged._fields))]
    by_key = dict(_by_key([*staged, *more]))
    known = set(run.key_set.values_list("name", flat=True))
    Key.objects.bulk_create(Key(run=run, name=key) for key in by_key.keys() - known)
    with (
        connection.cursor() as cursor,
        connection.wrap_database_errors,
        cursor.copy(
            f"COPY {Chunk._meta.db_table} (run_id, key, last_number, points, outline) FROM STDIN (FORMAT BINARY)"
        ) as copy,
    ):
        copy.set_types(["int8", "text", "int8", "bytea", "bytea"])
        for key, data in by_key.items():
            points = np.frombuffer(data, POINT)
            is_worth_it = len(points) > 4 * OUTLINE_WIDTH and is_ordered(points)
            outline = thin(points, len(points) // OUTLINE_WIDTH + 2).tobytes() if is_worth_it else None
            copy.write_row((run.pk, key, int(points["number"].max()), data, outline))
    run.write_set.all().delete()
    run.staged_writes = run.staged_points = 0


def _by_key(writes: Sequence[Staged], wanted: Collection[str] | None = None) -> Iterator[tuple[str, bytes]]:
    """Each key's points, in the order of their events."""
    if not writes:
        return
    keys: dict[str, int] = {}
    places: dict[tuple[str, ...], NDArray[np.int64]] = {}  # Most writes have the same keys as the one before.
    for names in {tuple(write.keys) for write in writes}:
        places[names] = np.array(
            [keys.setdefault(key, len(keys)) if wanted is None or key in wanted else -1 for key in names]
        )
    owners = np.concatenate([places[tuple(one.keys)][np.frombuffer(one.key_indexes, KEY_INDEX)] for one in writes])
    lasts = np.repeat([one.last_number for one in writes], [len(one.points) // POINT.itemsize for one in writes])
    is_wanted = owners >= 0
    points, owners = np.frombuffer(b"".join(one.points for one in writes), _OPAQUE)[is_wanted], owners[is_wanted]
    points.view(POINT)["number"] += lasts[is_wanted]
    ordered = points[np.lexsort((points.view(POINT)["number"], owners))]
    for key, part in zip(keys, np.split(ordered, np.cumsum(np.bincount(owners))[:-1]), strict=True):
        yield key, part.tobytes()


def read_stretch(
    run: Run, keys: Collection[str] | None, buckets: int | None = None, start: int = 0, end: int = LAST_STEP
) -> dict[str, Points]:
    """Without `buckets`, every point. A curve is read whole only if its outline has too few points in the stretch."""

    def within(curves: dict[str, Points]) -> dict[str, Points]:
        return {key: one[slice(*one["step"].searchsorted([start, end + 1]))] for key, one in curves.items()}

    found = {}
    if keys and buckets and min(run.cursor, end - start) >= buckets * OUTLINE_WIDTH:
        found = {key: one for key, one in within(outlines(run, keys)).items() if len(one) >= 2 * buckets}
    if (missing := set(keys or ()) - found.keys()) or not keys:
        found |= within(read(run, missing or None))
    return {key: thin(found[key], buckets or len(found[key])) for key in keys or found if len(found.get(key, ()))}
