"""Checkpoints: folders that appear whole or not at all. Each is a model or an adapter, plus what a resume needs."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from rankwise.errors import StorageError
from rankwise.records import Record
from trainer.config import RunConfig
from trainer.files.disk import write_atomically
from trainer.records.progress import Progress

STATE_NAME = "state.json"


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
    return read_checkpoint(folders[-1]) if (folders := _checkpoints(root)) else None


def copy_checkpoint(source: Path, root: Path) -> None:
    """Makes `root`, with the checkpoint as the start of a new event log. Weights are linked where they can be."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copyfile(old, new)

    def write(folder: Path) -> None:
        state = read_checkpoint(source).state.model_copy(update={"last_event": 0})
        shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns(STATE_NAME), copy_function=link)
        (folder / source.name / STATE_NAME).write_text(state.model_dump_json(indent=2))

    write_atomically(root, write)


def save_checkpoint(root: Path, state: State, write_weights: Callable[[Path], None]) -> Path:
    """Older checkpoints are deleted only once the new one is safely on disk."""

    def write_state(folder: Path) -> None:
        (folder / STATE_NAME).write_text(state.model_dump_json(indent=2))

    def write(folder: Path) -> None:
        write_weights(folder)
        write_state(folder)

    progress = state.progress
    warming_up = progress.evaluated is None
    folder = root / (f"warm-{progress.warm_start_steps:06d}" if warming_up else f"step-{progress.step:06d}")
    if folder.exists():  # The step has been evaluated since, which changed no weight.
        write_atomically(root / ".state", write_state)
        (root / ".state" / STATE_NAME).replace(folder / STATE_NAME)
        (root / ".state").rmdir()
    else:
        write_atomically(folder, write)
    for old in _checkpoints(root)[: -state.config.checkpoints.keep]:
        kind, _, step = old.name.partition("-")
        if kind != "step" or not state.config.checkpoints.keeps_for_good(int(step)):
            shutil.rmtree(old)
    return folder


def read_checkpoint(folder: Path) -> Checkpoint:
    try:
        return Checkpoint(folder, State.model_validate_json((folder / STATE_NAME).read_bytes()))
    except (OSError, ValidationError) as error:
        raise StorageError(
            f"{folder} is damaged or from a newer version. Move it away to resume from the one before. {error}"
        ) from None


def _checkpoints(root: Path) -> list[Path]:
    """Oldest first."""
    return [*sorted(root.glob("warm-*")), *sorted(root.glob("step-*"))]
