"""Stores imported points that a run does not have yet, and the curve of its rollouts' mean reward."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np
from django.db.models import QuerySet, Sum
from numpy.typing import NDArray

from dashboard.fields import storable
from dashboard.ingest.batches import feed
from dashboard.metrics import storage
from dashboard.metrics.axes import WARM_START
from dashboard.rollouts.models import Group
from dashboard.runs.models import Run
from rankwise.events import Measured
from rankwise.metrics import ALIASES
from trainer.imports import Spool
from trainer.imports.curves import is_same_value
from trainer.imports.records import Point

BATCH_POINTS = 5000
REWARD = "reward/mean"

_REWARD_KEYS = [REWARD, *(key for key, alias in ALIASES.items() if alias == REWARD)]
_FIELDS = ["step", "value", "time"]


class Clock:
    """Gives a time to imported points that have none, since the time of the import would stretch every chart by time.

    It goes by the times in the files being imported, or else in those that were imported before.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._ends: dict[int, float] = {}  # By step.
        self._ticks: tuple[NDArray[np.float64], NDArray[np.float64]] | None = None

    def add(self, times: Iterable[tuple[str, int, float]]) -> None:
        for key, own_step, at in times:
            step = 0 if key.startswith(WARM_START) else own_step
            self._ends[step], self._ticks = max(at, self._ends.get(step, at)), None

    def time_at(self, step: int) -> float | None:
        """None if the run has no clock of its own."""
        if self._ticks is None:
            if not self._ends:
                self.add(self._stored_times())
            steps = sorted(self._ends)
            self._ticks = np.array(steps, np.float64), np.array([self._ends[one] for one in steps], np.float64)
        return float(np.interp(step, *self._ticks)) if self._ends else None

    def _stored_times(self) -> Iterator[tuple[str, int, float]]:
        """A time from before the run was opened cannot be that of an import."""
        opened = self._run.created_at.timestamp()
        if 0 < storage.earliest_time(self._run) < opened:
            for key, points in storage.read(self._run).items():
                yield from ((key, step, at) for step, at in points[["step", "time"]].tolist() if at < opened)


class CurveWriter:
    """It remembers where each curve ends, so that points which only extend one are stored without reading it."""

    def __init__(self, run: Run) -> None:
        self._run, self._clock = run, Clock(run)
        self._ends: dict[str, Point] = {}
        self._has_given_rewards: bool | None = None

    def store_points(self, spool: Spool) -> tuple[int, int]:
        """Returns how many points were read, and how many were added."""
        read, added, keys = 0, 0, cache(lambda: set(storage.keys(self._run)))
        self._clock.add(spool.take_times())
        for series in spool.take_points(lambda key: self._stored(key) if storable(key) in keys() else {}):
            read += len(series)
            for key in (series[0].key, *filter(None, [ALIASES.get(series[0].key)])):
                added += self._store_series(key, series)
        return read, added

    def wants_mean_rewards(self, spool: Spool) -> bool:
        """Only where the trainer gave no curve of its rewards. Ask before new groups are stored."""
        if self._has_given_rewards is None:
            means = self._mean_rewards()
            self._has_given_rewards = any(
                step not in means or not is_same_value(one.value, means[step])
                for step, one in self._stored(REWARD).items()
            )
        return not (self._has_given_rewards or spool.has_curve(_REWARD_KEYS))

    def store_mean_rewards(self, steps: Collection[int]) -> int:
        """At these steps, or the first time at all. Returns how many points were added."""
        is_begun = REWARD in self._ends
        means = self._mean_rewards(steps if is_begun else None) if is_begun or self._has_steps() else {}
        series = [Point(REWARD, step, mean) for step, mean in means.items()]
        return self._store_series(REWARD, series) if series else 0

    def _has_steps(self) -> bool:
        """Rollouts without steps all lie at step 0, and one point is no curve."""
        return self._scored().filter(step__gt=0).exists()

    def _scored(self) -> QuerySet[Group]:
        return self._run.group_set.filter(scored__gt=0).exclude(use="evaluation").order_by("step")

    def _mean_rewards(self, steps: Collection[int] | None = None) -> dict[int, float]:
        groups = self._scored() if steps is None else self._scored().filter(step__in=steps)
        sums = groups.values_list("step").annotate(Sum("reward_sum"), Sum("scored"))
        return {step: rewards / scored for step, rewards, scored in sums}

    def _stored(self, key: str, since: int = 0) -> dict[int, Point]:
        """The curve's points from this step on."""
        self._run.refresh_from_db(fields=["cursor"])
        curves = storage.read(self._run, [key]).values()
        rows = (row for points in curves for row in points[points["step"] >= since][_FIELDS].tolist())
        return {step: Point(key, step, value, at) for step, value, at in rows}

    def _store_series(self, key: str, series: Sequence[Point]) -> int:
        end, since, added = self._ends.get(key), series[0].step, 0
        stored = {end.step: end} if end and since >= end.step else self._stored(key, since)
        new = (p for p in series if p.step not in stored or not is_same_value(stored[p.step].value, p.value))
        while batch := list(islice(new, BATCH_POINTS)):
            times = [p.time or self._clock.time_at(p.step) for p in batch]
            feed(self._run.pk, [Measured(step=p.step, values={key: p.value}) for p in batch], times)
            added += len(batch)
        self._ends[key] = max([series[-1], *stored.values()], key=lambda point: point.step)
        return added
