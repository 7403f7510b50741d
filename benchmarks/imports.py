"""Times `rankwise import_run` on 100 MB and on 1 GB of rollouts, beside the first release and a bare parse."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from trainer.files.disk import data_folder

GROUP_SIZE, TURNS = 8, 20
RELEASE = "f17b8c9"
ROOT = Path(__file__).resolve().parents[1]
RANKWISE = (sys.executable, "-m", "workers")

_ONE_FILE = "{megabytes} MB: {seconds:.1f} s, {peak_mb:.0f} MB of memory, {ratio_to_bare_parse:.0f} bare parses"
_BOTH_FILES = "Ten times the input took {time_ratio:.1f} times as long, in {memory_ratio:.2f} times the memory."
_SPEEDUP = "That is {speedup:.1f} times as fast. It leaves {index_seconds:.0f} s of indexing to a worker."
_NO_RELEASE = f"There is no speedup to report, since this checkout lacks {RELEASE}. Run `git fetch --unshallow`."
_INDEXING = """
import math, time
from dashboard.search.indexing import index_waiting
from workers.stack.database import open_database
from workers.stack.layout import current_layout
with open_database(current_layout()):
    started = time.monotonic()
    index_waiting(math.inf)
    print(time.monotonic() - started)
"""


def write_rollouts(file: Path, megabytes: int) -> None:
    """Agents reading Python's own library. A group's rollouts lie far apart, as when many workers write."""
    library = sorted(Path(os.__file__).parent.glob("*.py"))
    code, rng = "".join(module.read_text("utf-8") for module in library), random.Random(0)

    def excerpt(size: int) -> str:
        return code[(start := rng.randrange(len(code) - size)) : start + size]

    def row(number: int, groups: int) -> str:
        messages: list[dict[str, Any]] = [{"role": "user", "content": excerpt(1000)}]
        for _ in range(TURNS):
            call = {"id": "a", "function": {"name": "bash", "arguments": json.dumps({"command": excerpt(60)})}}
            messages.append({"role": "assistant", "content": excerpt(200), "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": "a", "content": excerpt(2000)})
        task = number % groups
        return json.dumps({"step": task // 16, "task": task, "reward": rng.randrange(2), "messages": messages}) + "\n"

    groups = megabytes * 10**6 // len(row(0, 1)) // GROUP_SIZE
    with file.open("w") as lines:
        lines.writelines(row(number, groups) for number in range(groups * GROUP_SIZE))


def measure(file: Path, tree: Path) -> dict[str, float]:
    """With the code in `tree`, into a new data folder, whose database the command starts itself.

    The file is named after its megabytes. Memory is that of the command's main process.
    """
    environment = _environment(file, tree)
    subprocess.run([*RANKWISE, "token"], cwd=tree, env=environment, check=True, capture_output=True)
    started = time.monotonic()
    with file.open() as lines:
        rows = sum(bool(json.loads(line)) for line in lines)
    parsed = time.monotonic()
    command = [*RANKWISE, "import_run", str(file), "--json"]
    with subprocess.Popen(command, cwd=tree, env=environment, stdout=subprocess.PIPE) as importer:
        peak = _peak_mb(importer)
        stored = json.loads(importer.communicate()[0])["added_rollouts"]
    if stored != rows:
        sys.exit(f"{stored} of {rows} rollouts were stored.")
    seconds = time.monotonic() - parsed
    return {
        "megabytes": int(file.stem),
        "rollouts": rows,
        "seconds": seconds,
        "peak_mb": peak,
        "ratio_to_bare_parse": seconds / (parsed - started),
    }


def index_seconds(file: Path) -> float:
    """The work that the import of this file has left to a worker. The release did it during the import."""
    command = [*RANKWISE, "shell", "--no-imports", "-c", _INDEXING]
    return float(subprocess.check_output(command, cwd=ROOT, env=_environment(file, ROOT)))


def unpack_release(folder: Path) -> bool:
    """False in a checkout that lacks the history."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode == 0:
        folder.mkdir()
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return archive.returncode == 0


def _environment(file: Path, tree: Path) -> dict[str, str]:
    home = file.with_name(f"{file.stem}-{'now' if tree == ROOT else RELEASE}")
    if not home.exists():
        home.mkdir()
        (data_folder() / "tools").mkdir(parents=True, exist_ok=True)
        (home / "tools").symlink_to(data_folder() / "tools")
    kept = {key: value for key, value in os.environ.items() if key not in ("DATABASE_URL", "REDIS_URL")}
    return kept | {"RANKWISE_HOME": str(home), "PYTHONPATH": os.pathsep.join(map(str, (tree, tree / "sdk")))}


def _peak_mb(process: subprocess.Popen[bytes]) -> float:
    peak = 0.0
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            peak = int(line.split()[1]) / 1024 if line.startswith("VmHWM") else peak
        time.sleep(0.05)
    return peak


def report_of(megabytes: int, folder: Path) -> dict[str, Any]:
    write_rollouts(file := folder / f"{megabytes}.jsonl", megabytes)
    release = measure(file, folder / RELEASE) if unpack_release(folder / RELEASE) else None
    small, indexing = measure(file, ROOT), index_seconds(file)
    write_rollouts(file := folder / f"{10 * megabytes}.jsonl", 10 * megabytes)
    large = measure(file, ROOT)
    return {
        "speedup": release["seconds"] / small["seconds"] if release else None,
        "index_seconds": indexing,
        "time_ratio": large["seconds"] / small["seconds"],
        "memory_ratio": large["peak_mb"] / small["peak_mb"],
        "release": release,
        "small": small,
        "large": large,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.imports", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100, help="of the smaller file (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="rankwise-benchmark-") as folder:
        report = report_of(arguments.megabytes, Path(folder))
    if arguments.json:
        print(json.dumps(report))
        return
    for name, title in {"release": f"At {RELEASE}", "small": "Now", "large": "Now"}.items():
        print(f"{title}, {_ONE_FILE.format(**report[name])}" if report[name] else _NO_RELEASE)
    if report["speedup"]:
        print(_SPEEDUP.format(**report))
    print(_BOTH_FILES.format(**report))


if __name__ == "__main__":
    main()
