"""Points as an array: thinning them, and writing them as JSON."""

import math

import numpy as np
import orjson
from numpy.typing import NDArray

POINT = np.dtype([("number", "<i8"), ("step", "<i8"), ("time", "<f8"), ("value", "<f8")])

Points = NDArray[np.void]


def is_ordered(points: Points) -> bool:
    """Whether the points are in the order of their steps, with no step twice."""
    return bool((points["step"][:-1] < points["step"][1:]).all())


def thin(points: Points, buckets: int) -> Points:
    """At most two points from each of `buckets` equal runs: its lowest and its highest, so every spike stays.

    A value that is not finite takes the place of the milder of the two.
    """
    if len(points) <= 2 * buckets:
        return points
    # The first and the last point count as a bucket of their own, so a curve keeps its length and its latest value.
    ends, inner = ([0, len(points) - 1], buckets - 1) if buckets > 1 else ([], 1)
    width = math.ceil(len(points) / inner)
    values = np.pad(points["value"], (0, inner * width - len(points)), mode="edge").reshape(inner, width)
    finite = np.isfinite(values)
    lowest = (values if finite.all() else np.where(finite, values, np.inf)).argmin(axis=1)
    highest = (values if finite.all() else np.where(finite, values, -np.inf)).argmax(axis=1)
    for bucket in np.flatnonzero(~finite.all(axis=1)):
        row, usable = values[bucket], finite[bucket]
        middle = np.median(row[usable]) if usable.any() else None
        dips_more = middle is not None and middle - row[lowest[bucket]] > row[highest[bucket]] - middle
        (highest if dips_more else lowest)[bucket] = usable.argmin()
    kept, starts = np.zeros(len(points), bool), width * np.arange(inner)
    kept[ends] = kept[np.minimum([starts + lowest, starts + highest], len(points) - 1)] = True
    return points.compress(kept)


def json_number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so they are the strings that JavaScript's Number() and Python's float() read."""
    if value is None or math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def to_json(key: str, points: Points) -> dict[str, object]:
    """For orjson, which writes arrays as they are."""
    values = points["value"].copy()
    return {
        "key": key,
        "steps": points["step"].copy(),
        "values": values if np.isfinite(values).all() else [json_number(value) for value in values.tolist()],
        "times": points["time"].round(3),
    }


def dumps(message: object) -> bytes:
    return orjson.dumps(message, option=orjson.OPT_SERIALIZE_NUMPY)
