"""Limits on all of a command's processes together.

Kernel limits cannot do this: root ignores RLIMIT_NPROC, the memory limits are per process, and cgroups are seldom
ours to make. So the sandbox is looked at from outside, many times a second.
"""

import os
import resource
from contextlib import suppress
from pathlib import Path

from trainer.config import SandboxConfig
from trainer.sandbox.mounts import SCRATCH_FOLDERS
from trainer.sandbox.protocol import Limit

WATCH_SECONDS = 0.02


def exceeded_limit(first_pid: int, config: SandboxConfig) -> Limit | None:
    """`first_pid` is the host's number for the sandbox's process 1, which is ours and does not count."""
    root = f"/proc/{first_pid}/root"
    with suppress(OSError):  # The sandbox has just ended.
        processes = [entry for entry in Path(root, "proc").iterdir() if entry.name.isdigit() and entry.name != "1"]
        if len(processes) > config.max_processes:
            return "processes"
        scratch = sum(_used_bytes(root + folder) for folder in SCRATCH_FOLDERS)
        if scratch + sum(map(_resident_bytes, processes)) > config.memory_mb * 2**20:
            return "memory"
    return None


def _used_bytes(mount: str) -> int:
    usage = os.statvfs(mount)
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize


def _resident_bytes(process: Path) -> int:
    try:
        return int((process / "statm").read_bytes().split()[1]) * resource.getpagesize()
    except OSError:
        return 0
