"""The cap on the disk that downloads take.

Nothing is deleted to make room. What the user cloned or pulled is neither counted nor touched.
"""

import json
import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

from trainer.environments.downloads import DownloadError, downloads_folder

CAP_VARIABLE, DEFAULT_CAP_GB = "RANKWISE_DOWNLOADS_GB", 100
SPARE_BYTES = 2 * 10**9  # What a download leaves free on a disk.


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(f"{parent}/{name}").st_size
    return total


def pulled_images() -> Path:
    """Has a file for each image that was pulled, named by its id, with the bytes of each of its layers."""
    return downloads_folder() / "images"


def settled_bytes() -> int:
    """Of the finished downloads. A layer that images share counts once."""
    layers: dict[str, int] = {}
    for record in pulled_images().glob("*.json"):
        with suppress(FileNotFoundError):
            layers |= json.loads(record.read_text())
    return sum(layers.values()) + size_of(downloads_folder() / "repositories")


def cap_bytes() -> float:
    text = os.environ.get(CAP_VARIABLE, "").strip() or str(DEFAULT_CAP_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 10**9
    raise DownloadError(f'{CAP_VARIABLE} is "{text}". Set it to a number of gigabytes, such as {DEFAULT_CAP_GB}.')


def check_room(used: int, *disks: Path) -> None:
    if used >= cap_bytes():
        raise DownloadError(
            f"Downloads may take {cap_bytes() / 10**9:g} GB, and this one does not fit. Raise {CAP_VARIABLE}, or "
            f"remove images, or clones in {downloads_folder() / 'repositories'}, that you no longer need."
        )
    for disk in (downloads_folder(), *disks):
        if shutil.disk_usage(disk).free < SPARE_BYTES:
            raise DownloadError(f"The disk of {disk} has less than {SPARE_BYTES / 10**9:g} GB free. Make room there.")
