"""Times `rankwise import_run` on 100 MB and on 1 GB of rollouts, beside a bare parse of the same files."""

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

_ONE_FILE = "{megabytes} MB: {seconds:.0f} s, {peak_mb:.0f} MB of memory, {ratio_to_bare_parse:.0f} bare parses"
_BOTH_FILES = "Ten times the input took {time_ratio:.1f} times as long, in {memory_ratio:.2f} times the memory."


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


def measure(megabytes: int) -> dict[str, float]:
    """Into a new data folder, whose database the command starts itself. Memory is the command's own process's."""
    with tempfile.TemporaryDirectory(prefix="rankwise-benchmark-") as name:
        write_rollouts(file := Path(name, "rollouts.jsonl"), megabytes)
        (home := Path(name, "home")).mkdir()
        (data_folder() / "tools").mkdir(parents=True, exist_ok=True)
        (home / "tools").symlink_to(data_folder() / "tools")
        environment = {key: value for key, value in os.environ.items() if key not in ("DATABASE_URL", "REDIS_URL")}
        environment["RANKWISE_HOME"] = str(home)
        subprocess.run([sys.executable, "-m", "workers", "token"], env=environment, check=True, capture_output=True)

        started = time.monotonic()
        with file.open() as lines:
            rows = sum(bool(json.loads(line)) for line in lines)
        parsed = time.monotonic()
        command = [sys.executable, "-m", "workers", "import_run", str(file), "--json"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as importer:
            peak = _peak_mb(importer)
            stored = json.loads(importer.communicate()[0])["added_rollouts"]
        if stored != rows:
            sys.exit(f"{stored} of {rows} rollouts were stored.")
        seconds = time.monotonic() - parsed
        return {
            "megabytes": megabytes,
            "rollouts": rows,
            "seconds": seconds,
            "peak_mb": peak,
            "ratio_to_bare_parse": seconds / (parsed - started),
        }


def _peak_mb(process: subprocess.Popen[bytes]) -> float:
    peak = 0.0
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            peak = int(line.split()[1]) / 1024 if line.startswith("VmHWM") else peak
        time.sleep(0.2)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.imports", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100, help="of the smaller file (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    arguments = parser.parse_args()
    small, large = measure(arguments.megabytes), measure(10 * arguments.megabytes)
    ratios = {"time_ratio": large["seconds"] / small["seconds"], "memory_ratio": large["peak_mb"] / small["peak_mb"]}
    if arguments.json:
        print(json.dumps(ratios | {"small": small, "large": large}))
        return
    for one in (small, large):
        print(_ONE_FILE.format(**one))
    print(_BOTH_FILES.format(**ratios))


if __name__ == "__main__":
    main()
