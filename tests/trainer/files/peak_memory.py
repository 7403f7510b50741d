"""Reads each file of a folder, and prints what came of it with how far the process's peak memory has grown, in MiB.

It runs as a process of its own, since tracemalloc cannot see what Arrow and zlib take.
"""

import json
import re
import sys
from pathlib import Path

import trainer.files.parquet_rows  # noqa: F401  # Loading Arrow is not what is measured.
from rankwise.errors import RankwiseError
from trainer.files import Source, read_rows
from trainer.files.configs import parse_toml


def peak_mib():
    """Linux's ru_maxrss would start at the peak of the parent."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def outcome(file):
    try:
        if file.suffix == ".toml":
            return repr(parse_toml(file.read_text()))
        return f"{sum(1 for source in Source.of_file(file, 'file').unpacked() for _ in read_rows(source))} rows"
    except RankwiseError as error:
        return str(error)


if __name__ == "__main__":
    start = peak_mib()
    for file in sorted(Path(sys.argv[1]).iterdir()):
        print(json.dumps([file.name, outcome(file), peak_mib() - start]))
