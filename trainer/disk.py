"""Writes that survive a crash or a power cut."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError

from trainer.errors import StorageError


def write_atomically(folder: Path, write: Callable[[Path], None]) -> None:
    partial = folder.with_name(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        write(partial)
        for path in (*partial.rglob("*"), partial):
            sync_file(path)
    except (OSError, RuntimeError, SafetensorError) as error:  # How Python, torch and safetensors report a full disk.
        shutil.rmtree(partial, ignore_errors=True)
        raise StorageError(f"{folder} could not be written. Is the disk full? {error}") from None
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
    sync_file(folder.parent)


def sync_file(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
