"""Times the verification of the demo's reference solutions, on the quick path and with pytest."""

import argparse
import json
import sys
import time
from statistics import median

from rankwise.records import Task
from trainer.config import SandboxConfig
from trainer.environments.sandbox import Sandbox, open_sandbox
from trainer.environments.task_environment import open_environment
from trainer.tasks.demo import generate_tasks
from trainer.verification.checking import check_environment
from trainer.verification.verifier import verify
from workers.stack.layout import current_layout
from workers.stack.programs import provide_bubblewrap


def seconds_to_verify(task: Task, sandbox: Sandbox) -> float:
    site = open_environment(task, sandbox)
    calibration, started = check_environment(site).calibration, time.monotonic()
    if not verify(site, site.solved or {}, calibration).passed:
        sys.exit(f"The reference of {task.id} fails.")
    return time.monotonic() - started


def for_pytest(task: Task) -> Task:
    tests = {path: f"import pytest\n{source}" for path, source in task.hidden_tests.items()}
    return task.model_copy(update={"hidden_tests": tests})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verification", description=__doc__)
    parser.add_argument("--tasks", type=int, default=20, help="(default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    arguments = parser.parse_args()
    provide_bubblewrap(current_layout().tools)
    sandbox, tasks = open_sandbox(SandboxConfig()), generate_tasks(train=arguments.tasks, held_out=0)
    pairs = [(seconds_to_verify(task, sandbox), seconds_to_verify(for_pytest(task), sandbox)) for task in tasks]
    quick, full = map(median, zip(*pairs, strict=True))
    if arguments.json:
        print(json.dumps({"speedup": full / quick, "quick_seconds": quick, "pytest_seconds": full}))
    else:
        print(f"A pass takes {quick:.3f} s on the quick path, and {full / quick:.1f} times as long with pytest.")


if __name__ == "__main__":
    main()
