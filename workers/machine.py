"""What a worker says about itself: its name, its GPUs and whether it has a sandbox."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from filelock import FileLock, Timeout

from trainer.config import SandboxConfig
from trainer.errors import SandboxError
from trainer.sandbox import open_sandbox
from workers.stack.layout import Layout


@contextmanager
def worker_name(layout: Layout) -> Iterator[str]:
    """The host's name, numbered if a live worker has it. A restarted worker gets its name back, and knows its runs."""
    for number in count(1):
        name = socket.gethostname() + (f"-{number}" if number > 1 else "")
        lock = FileLock(layout.lock(f"worker-{name}"), blocking=False)
        try:
            lock.acquire()
        except Timeout:
            continue
        try:
            yield name
        finally:
            lock.release()
        return


def cuda_devices() -> int:
    """Asks the driver, since a worker never loads torch."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return 0
    installed = sum(line.startswith("GPU ") for line in listing.splitlines())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return installed
    return min(installed, sum(device.strip() not in ("", "-1") for device in visible.split(",")))


def sandbox_problem() -> str:
    try:
        open_sandbox(SandboxConfig())
    except SandboxError as error:
        return str(error)
    return ""
