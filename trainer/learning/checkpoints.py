"""Checkpoints: folders that appear whole or not at all. Each is a model or an adapter, plus what a resume needs."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError
from safetensors import SafetensorError

from trainer.config import RunConfig
from trainer.errors import StorageError
from trainer.records import Record

STATE_NAME = "state.json"


class Progress(Record):
    """How far a run has come. With the seed, it fixes all that comes next."""

    warm_start_steps: int = 0
    warmed_up: bool = False  # The warm start and the first evaluation are done.
    step: int = 0
    tasks_drawn: int = 0
    acceptance: float = 0.75  # The recent share of groups that were mixed.

    def after_step(self, groups: int, mixed_share: float) -> "Progress":
        acceptance = (self.acceptance + mixed_share) / 2
        return self.model_copy(
            update={"step": self.step + 1, "tasks_drawn": self.tasks_drawn + groups, "acceptance": acceptance}
        )


class State(Record):
    version: Literal[1] = 1
    config: RunConfig
    progress: Progress
    last_event: int  # The log's events up to this number are part of the progress. A resume repeats the rest.


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: State


def latest_checkpoint(root: Path) -> Checkpoint | None:
    if not (folders := _checkpoints(root)):
        return None
    try:
        return Checkpoint(folders[-1], State.model_validate_json((folders[-1] / STATE_NAME).read_bytes()))
    except (OSError, ValidationError) as error:
        raise StorageError(
            f"{folders[-1]} is damaged or from a newer version. Move it away to resume from the one before. {error}"
        ) from None


def save_checkpoint(root: Path, state: State, write_weights: Callable[[Path], None]) -> Path:
    """Older checkpoints are deleted only once the new one is safely on disk."""

    def write(folder: Path) -> None:
        write_weights(folder)
        (folder / STATE_NAME).write_text(state.model_dump_json(indent=2))

    progress = state.progress
    folder = root / (f"step-{progress.step:06d}" if progress.warmed_up else f"sft-{progress.warm_start_steps:06d}")
    write_atomically(folder, write)
    for old in _checkpoints(root)[: -state.config.checkpoints.keep]:
        shutil.rmtree(old)
    return folder


def write_atomically(folder: Path, write: Callable[[Path], None]) -> None:
    partial = folder.with_name(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        write(partial)
        for path in (*partial.rglob("*"), partial):
            _sync(path)
    except (OSError, RuntimeError, SafetensorError) as error:  # How Python, torch and safetensors report a full disk.
        shutil.rmtree(partial, ignore_errors=True)
        raise StorageError(f"{folder} could not be written. Is the disk full? {error}") from None
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
    _sync(folder.parent)


def _checkpoints(root: Path) -> list[Path]:
    """Oldest first."""
    return [*sorted(root.glob("sft-*")), *sorted(root.glob("step-*"))]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
