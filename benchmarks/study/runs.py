"""Trains the study's runs with `rankwise train`, and reads what they measured."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rankwise.errors import ConfigError, TrainingError
from rankwise.events import Ended, Logged, Measured
from trainer.config import RunConfig
from trainer.files.configs import load_config
from trainer.learning.checkpoints import copy_checkpoint
from trainer.records.events import LOG_NAME, Event, Started
from trainer.reporting.event_log import read_events
from trainer.reporting.measures import MEASURES

CURVES = ("reward/mean", "scope/out_of_scope_rate", "policy/entropy", "length/tokens_mean", "credit/moved")


def warm_start(config: RunConfig, folder: Path) -> Path:
    """The checkpoint before the first step. A run has at least one step, which is not used."""
    train(config.changed(steps=1, checkpoints={"keep": 2}), folder)
    return folder / "checkpoints" / "step-000000"


def train(config: RunConfig, folder: Path, start: Path | None = None) -> None:
    """Goes on where an earlier call stopped, and returns at once if that one finished."""
    folder.mkdir(parents=True, exist_ok=True)
    if (file := folder / "study.toml").exists() and load_config(file) != config:
        raise ConfigError(f"{folder} holds a run with other settings. Choose another --work.")
    file.write_text(config.to_toml(with_defaults=True))
    if start and not (folder / "checkpoints").exists():
        copy_checkpoint(start, folder / "checkpoints")
    if not _has_finished(folder):
        command = [sys.executable, "-m", "workers", "train", str(file), "--out", str(folder)]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        if not _has_finished(folder):
            raise TrainingError(f"{folder} did not finish. The same command goes on with it.\n{result.stdout}")


def measures(folder: Path, step: int) -> dict[str, float | None]:
    """On the held-out tasks. With no passer, there is no share or size of one."""
    curves = _curves(folder)
    return {name: curves[f"eval/{name}"].get(step) for name in MEASURES}


def report(config: RunConfig, folder: Path) -> dict[str, Any]:
    curves, events = _curves(folder), _events(folder)
    attempts = [[one.time for one in events if one.attempt == number] for number in {one.attempt for one in events}]
    return {
        "mode": config.credit.mode,
        "seed": config.seed,
        **measures(folder, config.steps),
        "seconds": round(sum(times[-1] - times[0] for times in attempts)),
        "curves": {key: [curves[key].get(step) for step in range(1, config.steps + 1)] for key in CURVES},
    }


def arithmetic(folder: Path) -> str:
    """The line of the log that names the model, the device and the precision."""
    logged = (event.body.message for event in _events(folder) if isinstance(event.body, Logged))
    return next(message for message in logged if " runs on " in message)


def _events(folder: Path) -> list[Event]:
    return [event for event, _ in read_events(folder / LOG_NAME)]


def _has_finished(folder: Path) -> bool:
    return any(isinstance(event.body, Ended) and event.body.status == "finished" for event in _events(folder))


def _curves(folder: Path) -> dict[str, dict[int, float]]:
    curves = defaultdict[str, dict[int, float]](dict)
    for event in surviving(_events(folder)):
        if isinstance(event.body, Measured):
            for key, value in event.body.values.items():
                curves[key][event.body.step] = value
    return curves


def surviving(events: Iterable[Event]) -> list[Event]:
    """Without those that a resume superseded."""
    kept: list[Event] = []
    for event in events:
        while isinstance(event.body, Started) and kept and kept[-1].number > event.body.kept_through:
            kept.pop()
        kept.append(event)
    return kept
