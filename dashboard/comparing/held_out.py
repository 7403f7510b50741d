"""Each arm's held-out measures at the last evaluation that its runs share, and how they differ from the first arm's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from dashboard.comparing.arms import Arm
from dashboard.metrics import storage
from dashboard.metrics.series import Points
from trainer.reporting.measures import MEASURES, Interval, interval_of_mean, interval_of_measure

KEYS = [f"eval/{name}" for name in MEASURES]

Seed = int | None  # None for a run that another trainer feeds.


@dataclass(frozen=True)
class Estimate:
    values: list[float]  # Of each seed that has the measure.
    mean: float
    interval: Interval | None


@dataclass(frozen=True)
class Measures:
    seeds: int
    estimates: dict[str, Estimate | None]


@dataclass(frozen=True)
class Result:
    step: int
    own: Measures
    minus_first: Measures | None  # Paired by seed. None unless the two share a seed and stand at the same step.


@dataclass(frozen=True)
class _Evaluation:
    step: int
    by_seed: dict[Seed, dict[str, float]]


def results(arms: Sequence[Arm]) -> list[Result | None]:
    stored = storage.read_many([run for arm in arms for run in arm.counted], KEYS)
    found = [_latest({run.config and run.config["seed"]: stored[run.pk] for run in arm.counted}) for arm in arms]
    return [Result(one.step, _own(one), _minus(one, found[0])) if one else None for one in found]


def every_evaluation(arms: Sequence[Arm]) -> Iterator[Sequence[object]]:
    """A header, then a row for each evaluation of each run."""
    yield ("arm", "run_id", "status", "seed", "step", *MEASURES)
    stored = storage.read_many([run for arm in arms for run in arm.runs], KEYS)
    for arm in arms:
        for run in arm.runs:
            for step in sorted({step for points in stored[run.pk].values() for step in points["step"].tolist()}):
                values = map(_at(step, stored[run.pk]).get, MEASURES)
                yield (arm.name, run.pk, run.status, run.config and run.config["seed"], step, *values)


def _latest(runs: dict[Seed, dict[str, Points]]) -> _Evaluation | None:
    steps = {seed: set(run["eval/pass_rate"]["step"].tolist()) for seed, run in runs.items() if "eval/pass_rate" in run}
    if not (steps and (shared := set.intersection(*steps.values()))):
        return None
    return _Evaluation(step := max(shared), {seed: _at(step, runs[seed]) for seed in steps})


def _at(step: int, curves: dict[str, Points]) -> dict[str, float]:
    return {
        key.removeprefix("eval/"): value
        for key, points in curves.items()
        for value in points["value"][points["step"] == step].tolist()
    }


def _own(evaluation: _Evaluation) -> Measures:
    seeds = evaluation.by_seed.values()
    columns = {name: [seed[name] for seed in seeds if name in seed] for name in MEASURES}
    estimates = {name: _estimate(values, interval_of_measure(name, values)) for name, values in columns.items()}
    return Measures(len(seeds), estimates)


def _minus(own: _Evaluation, first: _Evaluation | None) -> Measures | None:
    if not first or own is first or own.step != first.step:
        return None
    pairs = [(values, first.by_seed[seed]) for seed, values in own.by_seed.items() if seed in first.by_seed]
    columns = {name: [a[name] - b[name] for a, b in pairs if name in a and name in b] for name in MEASURES}
    estimates = {name: _estimate(differences, interval_of_mean(differences)) for name, differences in columns.items()}
    return Measures(len(pairs), estimates) if pairs else None


def _estimate(values: list[float], interval: Interval | None) -> Estimate | None:
    return Estimate(values, fmean(values), interval) if values else None
