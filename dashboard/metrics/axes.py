"""What a chart's horizontal axis shows: steps, minutes on the run's clock, sampled tokens, or any metric."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dashboard.caching import cached
from dashboard.metrics import storage
from dashboard.metrics.series import Points
from dashboard.runs.models import Run

TOKENS = "length/tokens_total"
WARM_START = "warm_start/"  # These keys count steps of their own.

_CLOCK_SKEW_SECONDS = 60
_CURVES_CHECKED = 20

Places = NDArray[np.float64]


@dataclass(frozen=True)
class Axis:
    """Named "step", "time", "tokens", or by a metric's key. "metric:time" is a metric that is itself called "time"."""

    name: str = "step"

    @property
    def keys(self) -> list[str]:
        """The curves that `places` needs."""
        if self.name in ("step", "time"):
            return []
        return [TOKENS if self.name == "tokens" else self.name.removeprefix("metric:")]

    def places(self, run: Run, key: str, points: Points, curves: Mapping[str, Points]) -> Places:
        """Where each point lies. On a metric, that is the metric's value at the same step, and NaN if it has none."""
        steps: NDArray[np.int64] = points["step"]
        if self.name == "time" and not has_times(run):
            return np.full(len(steps), np.nan)
        if not self.keys:
            return seconds_into(run, points) / 60 if self.name == "time" else steps.astype(np.float64)
        places, along = np.full(len(steps), np.nan), curves.get(self.keys[0])
        if along is None or key.startswith(WARM_START) != self.keys[0].startswith(WARM_START):
            return places
        if self.name == "tokens":
            places[steps == 0] = 0  # The first evaluation comes before any token is sampled for training.
        _, own, its = np.intersect1d(steps, along["step"], assume_unique=True, return_indices=True)
        places[own] = along["value"][its]
        return np.where(np.isfinite(places), places, np.nan)


def clock_start(run: Run) -> float:
    """All of a run's curves count their time from its first point, in Unix seconds."""
    return cached(lambda: storage.earliest_time(run), run.uuid, run.cursor)


def has_times(run: Run) -> bool:
    """A point that is imported without a time gets that of its import, which it shares with the rest of its batch."""
    if not run.origin or clock_start(run) < run.created_at.timestamp() - _CLOCK_SKEW_SECONDS:
        return True

    def do_times_differ() -> bool:
        curves = storage.read(run, storage.keys(run)[:_CURVES_CHECKED]).values()
        return any(len(np.unique(points["time"])) > max(1, len(points) / 2) for points in curves)

    return cached(do_times_differ, run.uuid, run.cursor)


def seconds_into(run: Run, points: Points) -> Places:
    return np.asarray(points["time"] - clock_start(run))
