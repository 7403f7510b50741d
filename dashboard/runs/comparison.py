"""Several runs side by side. Runs that differ only in their seed are one arm, drawn as a mean with a band."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from dashboard.memory import remembered
from dashboard.metrics import series, storage
from dashboard.metrics.plots import Line
from dashboard.runs import schema
from dashboard.runs.models import Run

BUCKETS = 500


@dataclass(frozen=True)
class Arm:
    runs: list[Run]

    def line(self, key: str, style: int) -> Line | None:
        return remembered(
            lambda: self._line(key, style), key, style, [(run.uuid, run.cursor, run.name) for run in self.runs]
        )

    def _line(self, key: str, style: int) -> Line | None:
        """Of several runs, the steps that all have. The band spans their lowest and highest value."""
        curves = [points for run in self.runs for points in storage.read(run, [key]).values()]
        if not curves:
            return None
        steps = reduce(np.intersect1d, (points["step"] for points in curves))
        shared = [points[np.isin(points["step"], steps)] for points in curves]
        values = np.stack([points["value"] for points in shared])
        mean = shared[0].copy()
        mean["value"], mean["time"] = values.mean(axis=0), mean["time"] - curves[0]["time"][0]
        shown = series.thin(mean, BUCKETS)
        values = values[:, np.isin(steps, shown["step"])]
        return Line(
            self.runs[0].name[:40] + (f" ({len(curves)} of {len(self.runs)} seeds)" if self.runs[1:] else ""),
            steps=shown["step"].tolist(),
            values=shown["value"].tolist(),
            times=shown["time"].tolist(),
            link=f"{self.runs[0].get_absolute_url()}/groups?use=all&step=" if len(self.runs) == 1 else "",
            band=(values.min(axis=0).tolist(), values.max(axis=0).tolist()) if len(curves) > 1 else None,
            style=style,
        )


def arms_of(runs: Sequence[Run], merge_seeds: bool) -> list[Arm]:
    """A run that repeats a seed of its arm, or is a fork, stands alone."""
    arms = defaultdict[object, list[Run]](list)
    for run in runs:
        settings = None if run.is_fed else run.run_config.model_dump_json(exclude={"seed"})
        repeats = any(other.run_config.seed == run.run_config.seed for other in arms.get(settings, ()))
        alone = not merge_seeds or run.is_fed or run.forked_from_id or repeats
        arms[run.pk if alone else settings].append(run)
    return [Arm(members) for members in arms.values()]


def differing_settings(runs: Sequence[Run]) -> dict[str, list[str | None]]:
    """Each with its value in every run. A run that another trainer feeds has none."""
    values = [None if run.is_fed else schema.typed_values(run.run_config) for run in runs]
    rows = {name: [(one and _text(one[name])) or None for one in values] for name, _ in schema.fields()}
    return {name: row for name, row in rows.items() if len({_text(one[name]) for one in values if one}) > 1}


def _text(value: schema.Typed) -> str:
    return ", ".join(value) if isinstance(value, list) else value
