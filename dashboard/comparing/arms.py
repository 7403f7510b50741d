"""Several runs side by side. Runs that differ only in their seed are one arm, drawn as a mean with a band."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from dashboard.caching import cached
from dashboard.metrics import series, storage
from dashboard.metrics.axes import Axis, Places, seconds_into
from dashboard.metrics.plots import Line
from dashboard.metrics.series import Points
from dashboard.pages import schema
from dashboard.runs.models import Run, Status

BUCKETS = 500
MAX_NAME_CHARS = 64

Zoom = tuple[float, ...]  # The ends of a stretch of the axis that gets more detail.


@dataclass(frozen=True)
class Arm:
    name: str
    runs: list[Run]

    @property
    def counted(self) -> list[Run]:
        """The finished runs once there are any, so that a late or failed seed does not hold the others back."""
        return [run for run in self.runs if run.status == Status.FINISHED] or self.runs

    def line(self, key: str, style: int, axis: Axis, zoom: Zoom | None, buckets: int = BUCKETS) -> Line | None:
        shape = (key, style, axis, zoom, buckets)
        states = [(run.uuid, run.cursor) for run in self.counted]
        return cached(lambda: self._line(*shape), shape, self.name, len(self.runs), states)

    def _line(self, key: str, style: int, axis: Axis, zoom: Zoom | None, buckets: int) -> Line | None:
        """The steps that all runs have, each at the mean of their times and of their places on the axis.

        The band spans their lowest and highest value. Thinning comes last, so a sparse axis keeps all of its steps.
        """
        stored = storage.read_many(self.counted, [key, *axis.keys])
        if not (having := [run for run in self.counted if key in stored[run.pk]]):
            return None
        curves = [curve for run in having if len((curve := _placed(run, key, axis, stored[run.pk]))[0])]
        if not curves:
            return Line(self.name, steps=[], values=[], times=[], places=[], style=style)
        steps = reduce(np.intersect1d, (points["step"] for points, _ in curves))
        shared = [(points[kept := np.isin(points["step"], steps)], places[kept]) for points, places in curves]
        values = np.stack([points["value"] for points, _ in shared])
        places = np.mean([places for _, places in shared], axis=0)
        mean = shared[0][0].copy()
        mean["value"], mean["time"] = values.mean(axis=0), np.mean([points["time"] for points, _ in shared], axis=0)
        stretches = [mean, mean[(zoom[0] <= places) & (places <= zoom[1])]] if zoom else [mean]
        is_shown = np.isin(steps, np.concatenate([series.thin(one, buckets)["step"] for one in stretches]))
        shown, values = mean[is_shown], values[:, is_shown]
        seeds = len(curves) if len(curves) == len(self.runs) else f"{len(curves)} of {len(self.runs)}"
        return Line(
            self.name + (f" ({seeds} seeds)" if self.runs[1:] else ""),
            steps=shown["step"].tolist(),
            values=shown["value"].tolist(),
            times=shown["time"].tolist(),
            places=places[is_shown].tolist(),
            link=f"{self.runs[0].get_absolute_url()}/groups?use=all&step=" if len(self.runs) == 1 else "",
            band=(values.min(axis=0).tolist(), values.max(axis=0).tolist()) if len(curves) > 1 else None,
            style=style,
        )


def zoom_of(text: str) -> Zoom | None:
    """Reads "LOW,HIGH". Anything else is no zoom."""
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        return None
    return low, high


def arms_of(runs: Sequence[Run], merge_seeds: bool) -> list[Arm]:
    """Forks of one checkpoint can make an arm. A run that repeats a seed of its arm stands alone."""
    arms = defaultdict[object, list[Run]](list)
    for run in runs:
        settings = None if run.is_fed else (run.run_config.model_dump_json(exclude={"seed"}), _start(run))
        repeats = any(other.run_config.seed == run.run_config.seed for other in arms.get(settings, ()))
        alone = not merge_seeds or run.is_fed or repeats
        arms[run.pk if alone else settings].append(run)
    return list(map(Arm, _names(list(arms.values())), arms.values()))


def differing_settings(arms: Sequence[Arm]) -> dict[str, list[str | None]]:
    """The settings that differ, each with its value in every arm. Other trainers' are compared among themselves."""
    starts = [_start(arm.runs[0]) for arm in arms]
    values = [None if arm.runs[0].is_fed else schema.typed_values(arm.runs[0].run_config) for arm in arms]
    for arm, one in zip(arms, values, strict=True):
        if one:
            one["seed"] = [str(run.run_config.seed) for run in arm.runs]
    rows = {name: [(one and _text(one[name])) or None for one in values] for name in schema.FIELDS}
    differing = {name: row for name, row in rows.items() if len({_text(one[name]) for one in values if one}) > 1}
    theirs = [arm.runs[0].trainer_settings for arm in arms]
    for name in sorted(set().union(*theirs) - differing.keys()):
        if len({one.get(name) for one in theirs if one}) > 1:
            differing[name] = [one.get(name) for one in theirs]
    return ({"forked from": starts} if len(set(starts)) > 1 else {}) | differing


def _placed(run: Run, key: str, axis: Axis, curves: Mapping[str, Points]) -> tuple[Points, Places]:
    """The points that have a place on the axis, with their times on the run's clock."""
    places = axis.places(run, key, curves[key], curves)
    points = curves[key][has_place := ~np.isnan(places)]
    points["time"] = seconds_into(run, points)
    return points, places[has_place]


def _start(run: Run) -> str | None:
    return None if run.parent_id is None else f"run {run.parent_id}, step {run.forked_at_step}"


def _names(arms: list[list[Run]]) -> list[str]:
    """A sweep names a run "SWEEP: VALUES, seed N". What tells no arm from another is left out."""
    is_one_seed = len({run.config and run.config["seed"] for runs in arms for run in runs}) == 1
    names = [re.sub(r"[,:] seed \d+$", "", runs[0].name) if runs[1:] or is_one_seed else runs[0].name for runs in arms]
    parts = [name.partition(": ") for name in names]
    if len({sweep for sweep, _, _ in parts}) == 1 and all(values for _, _, values in parts):
        names = [values for _, _, values in parts]
    half = MAX_NAME_CHARS // 2
    names = [name if len(name) <= MAX_NAME_CHARS else f"{name[:half]}…{name[1 - half :]}" for name in names]
    return [name + f" (run {runs[0].pk})" * (names.count(name) > 1) for name, runs in zip(names, arms, strict=True)]


def _text(value: schema.Typed) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else value
