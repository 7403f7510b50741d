"""The data folder, writes that survive a crash or a power cut, and scratch folders."""

import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_path
from safetensors import SafetensorError

from rankwise.errors import SandboxError, StorageError


def data_folder() -> Path:
    """The absolute path of the folder in which Rankwise keeps its data. It may not exist yet."""
    chosen = os.environ.get("RANKWISE_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("rankwise")


def write_atomically(folder: Path, write: Callable[[Path], None]) -> None:
    """Lets `write` fill a temporary folder, which replaces `folder` once it is whole and on disk."""
    partial = folder.with_name(f".partial-{uuid.uuid4().hex}")  # Unique, since a replaced attempt may still write.
    try:
        partial.mkdir(parents=True)
        write(partial)
        for path in (*partial.rglob("*"), partial):
            sync_file(path)
    except (OSError, RuntimeError, SafetensorError) as error:  # How Python, torch and safetensors report a full disk.
        shutil.rmtree(partial, ignore_errors=True)
        raise StorageError(f"{folder} could not be written. Is the disk full? {error}") from None
    except StorageError:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
    sync_file(folder.parent)


def clear_partials(run_folder: Path) -> None:
    """Removes the temporary folders of writers that were killed."""
    for partial in (*run_folder.glob(".partial-*"), *run_folder.glob("*/.partial-*")):
        shutil.rmtree(partial, ignore_errors=True)


def sync_file(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is removed even if sandboxed code has nested it deeply or changed its permissions."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="rankwise-")).resolve()
    except OSError as error:
        raise SandboxError(f"A workspace cannot be made: {error}. Free some space, or set TMPDIR.") from None
    try:
        yield folder
    finally:
        try:
            shutil.rmtree(folder)
        except (OSError, RecursionError):
            unlock(folder)
            subprocess.run(["rm", "-rf", folder], capture_output=True)


def unlock(folder: Path) -> None:
    """Gives the owner's permissions back. The system's chmod copes with any depth, and follows no links."""
    subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
