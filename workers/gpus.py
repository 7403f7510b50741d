"""Finds this machine's GPUs, and leases them so that no two runs get the same one.

A lease is a lock on a file named after the GPU. So it holds across workers, data folders and terminals, and it ends
with the process that took it.
"""

import csv
import fcntl
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from trainer.run.hardware import Gpu, Needs

LOCKS_VARIABLE = "RANKWISE_GPU_LOCKS"


@dataclass(frozen=True)
class Lease:
    needs: Needs
    gpus: tuple[Gpu, ...] = ()

    @property
    def learner_gpus(self) -> tuple[Gpu, ...]:
        return self.gpus[: self.needs.learner_gpus]

    @property
    def server_gpus(self) -> list[tuple[Gpu, ...]]:
        """The GPUs of each vLLM server."""
        gpus = self.gpus[self.needs.learner_gpus :] or self.learner_gpus
        each = len(gpus) // max(self.needs.servers, 1)
        return [gpus[number * each : (number + 1) * each] for number in range(self.needs.servers)]


def visible_gpus() -> tuple[Gpu, ...]:
    """Asks the driver, since a worker never loads torch. CUDA_VISIBLE_DEVICES narrows the list."""
    query = ["nvidia-smi", "--query-gpu=uuid,index,name,memory.total", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ()
    installed = [
        Gpu(uuid=row[0], index=row[1], name=row[2], memory_mb=int(row[3]) if row[3].isdigit() else 0)
        for row in csv.reader(listing.splitlines(), skipinitialspace=True)
        if len(row) == 4
    ]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return tuple(installed)
    return tuple(dict.fromkeys(gpu for name in visible.split(",") for gpu in _named(name.strip(), installed)))


def environment_for(gpus: Sequence[Gpu]) -> dict[str, str]:
    """The order makes CUDA number them as the driver does."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpu.index for gpu in gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@contextmanager
def leasing(needs: Needs, gpus: Sequence[Gpu]) -> Iterator[Lease | None]:
    """Holds the GPUs that a run needs. Yields None when too few are free."""
    with ExitStack() as locks:
        taken: list[Gpu] = []
        with _lock("choosing", wait=True) if needs.gpus else ExitStack():  # Or two might each take half, and fail.
            for gpu in needs.large_enough(gpus):
                if len(taken) < needs.gpus and locks.enter_context(_lock(gpu.uuid)):
                    taken.append(gpu)
            if len(taken) < needs.gpus:
                locks.close()
        yield Lease(needs, tuple(taken)) if len(taken) == needs.gpus else None


def free_among(gpus: Sequence[Gpu]) -> list[Gpu]:
    with _lock("choosing", wait=True) if gpus else ExitStack(), ExitStack() as locks:
        return [gpu for gpu in gpus if locks.enter_context(_lock(gpu.uuid))]


@contextmanager
def _lock(name: str, wait: bool = False) -> Iterator[bool]:
    """The file is opened only to read, so that every user of the machine can lock it."""
    path = Path(os.environ.get(LOCKS_VARIABLE) or "/tmp") / f"rankwise-{name}.lock"
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o444)
    except FileExistsError:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    with os.fdopen(descriptor):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            held = False
        yield held


def _named(name: str, installed: Sequence[Gpu]) -> list[Gpu]:
    if name.startswith("MIG-"):  # A slice of a GPU, which the query does not list.
        return [Gpu(uuid=name.replace("/", "-"), index=name, name="MIG slice", memory_mb=0)]
    return [gpu for gpu in installed if name == gpu.index or (name.startswith("GPU-") and gpu.uuid.startswith(name))]
