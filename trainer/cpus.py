"""How many CPUs this process may really use. In a container, `os.cpu_count()` counts the host's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def available_cpus() -> int:
    """The CPUs in the affinity mask, or the tightest cgroup quota rounded up, whichever is less."""
    return min([len(os.sched_getaffinity(0)), *cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cgroup_quotas(membership: Path, mount: Path) -> Iterator[int]:
    """The quota of each cgroup around this process, in whole CPUs. A parent's binds its children."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = mount / controllers / group
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(_read(folder / name) for name in names).split():
                case [quota, period] if quota.isdigit():
                    yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
