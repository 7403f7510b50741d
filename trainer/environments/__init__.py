"""Where a task runs: its checkout, its Python packages, and the workspaces made from them."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


def made_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Fills a cached folder, which appears whole or not at all, whichever threads and processes ask for it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            shutil.rmtree(draft := Path(f"{folder}.partial"), ignore_errors=True)
            draft.mkdir()
            try:
                fill(draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder
