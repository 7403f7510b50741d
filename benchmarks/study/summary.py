"""Each mode's mean over seeds, and its difference from binary rewards, paired by seed."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from trainer.reporting.measures import MEASURES, Interval, interval_of_mean, interval_of_measure

BASELINE = "binary"


def summarise(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    def by_seed(mode: str, measure: str) -> dict[int, float]:
        return {run["seed"]: run[measure] for run in runs if run["mode"] == mode and run[measure] is not None}

    def of(mode: str, measure: str) -> dict[str, Any] | None:
        own, baseline = by_seed(mode, measure), by_seed(BASELINE, measure)
        differences = [own[seed] - baseline[seed] for seed in own if seed in baseline and mode != BASELINE]
        estimate = _estimate(values := list(own.values()), interval_of_measure(measure, values))
        return estimate and estimate | {"minus_binary": _estimate(differences, interval_of_mean(differences))}

    modes = dict.fromkeys(run["mode"] for run in runs)
    return {mode: {measure: of(mode, measure) for measure in MEASURES} for mode in modes}


def _estimate(values: Sequence[float], interval: Interval | None) -> dict[str, Any] | None:
    return {"seeds": len(values), "mean": fmean(values), "interval": interval} if values else None
