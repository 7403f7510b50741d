"""Gives a queued fork its checkpoint at once, before the parent, which may still be training, deletes it."""

from pathlib import Path

from filelock import FileLock

from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from rankwise.errors import StorageError
from trainer.learning.checkpoints import copy_checkpoint


def prepare_fork(run: Run, folder: Path, worker: str) -> bool:
    """Whether this worker has what the run starts from. The worker that should have it, and does not, fails the run."""
    if run.forked_from is None or (folder / "checkpoints").is_dir():
        return True
    source = Path(run.forked_from.path)
    if not source.is_dir() and run.forked_from.worker != worker:
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "fork.lock"):
            if not (folder / "checkpoints").is_dir():
                copy_checkpoint(source, folder / "checkpoints")
    except (OSError, StorageError) as error:
        if run.forked_from.worker == worker:
            cause = f"cannot be copied. {error}" if source.is_dir() else "is gone. Fork from a newer one."
            lifecycle.refuse(run.pk, f"The checkpoint {source} {cause}")
        return False
    return True
