"""Logs the same curves through Rankwise's client and through Trackio's, each to its own server on loopback."""

import argparse
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from statistics import median
from typing import Any

from rich import print_json

from benchmarks.dashboard.home import temporary_home
from workers.stack.layout import Layout

SHAPES = {"narrow": 10, "wide": 300}  # Keys in each step.
TURNS = 3

# Each turn is a new process, as a training script is. The clock starts once the client has reached its server.
_SCRIPT = """
import json, random, sys, time
import {tracker}
name, keys, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rows = [{{f"metric/{{key}}": random.random() for key in range(keys)}} for _ in range(steps)]
run = {tracker}.init({arguments})
time.sleep(1.5)
started = time.perf_counter()
for step, row in enumerate(rows):
    run.log(row, step=step)
logged = time.perf_counter()
run.finish()
print(json.dumps([logged - started, time.perf_counter() - started]))
"""
_ARGUMENTS = {
    "rankwise": "id=name",
    "trackio": "name, name, embed=False, auto_log_gpu=False, auto_log_cpu=False, capture_console=False",
}


def log_once(tracker: str, run: str, keys: int, steps: int, variables: dict[str, str]) -> tuple[float, float]:
    """Seconds in the calls of `log`, and from the first of them until `finish` has returned."""
    script = _SCRIPT.format(tracker=tracker, arguments=_ARGUMENTS[tracker])
    command = [sys.executable, "-c", script, run, str(keys), str(steps)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"The script that logs to {tracker} failed:\n{done.stderr}")
    logging, storing = json.loads(done.stdout.splitlines()[-1])
    return logging, storing


def run(layout: Layout, points: int) -> dict[str, Any]:
    """Imports what needs Django set up."""
    from benchmarks.dashboard import trackers

    report: dict[str, Any] = {}
    with trackers.running_rankwise(layout) as ours, trackers.running_trackio(layout) as theirs:
        servers: dict[str, trackers.Rankwise | trackers.Trackio] = {"rankwise": ours, "trackio": theirs}
        for shape, keys in SHAPES.items():
            steps, seconds = points // keys, {name: list[tuple[float, float]]() for name in servers}
            for turn in range(TURNS):
                for name, server in servers.items():
                    variables = trackers.QUIET | server.client_variables(layout.root / "script")
                    seconds[name].append(log_once(name, title := f"{shape}-{turn}", keys, steps, variables))
                    if (stored := server.points_stored(title)) != steps * keys:
                        sys.exit(f"{name} has {stored:,} of {steps * keys:,} points when `finish` returns.")
            report[shape] = {"keys": keys, "steps": steps} | {
                name: {
                    "log_us": 1e6 * median(logging for logging, _ in turns) / steps,
                    "points_per_second": steps * keys / median(storing for _, storing in turns),
                }
                for name, turns in seconds.items()
            }
            rates = [report[shape][name]["points_per_second"] for name in servers]
            report[shape]["speedup"] = rates[0] / rates[1]
    return {"log_us": report["narrow"]["rankwise"]["log_us"], "ingest_speedup": report["narrow"]["speedup"], **report}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.client", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report on one line, without colours")
    parser.add_argument("--points", type=int, default=500_000, help="of each run (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.points < max(SHAPES.values()):
        parser.error(f"--points must be at least {max(SHAPES.values())}")
    if not find_spec("trackio"):
        sys.exit(f"Trackio is not installed. Run: {sys.executable} -m pip install -c constraints.txt -e '.[bench]'")
    with temporary_home() as layout:
        report = run(layout, arguments.points)
    (print if arguments.json else print_json)(json.dumps(report))


if __name__ == "__main__":
    main()
