"""Proves that a task set can teach: its reference solutions pass, and its starting code fails."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from trainer.agent.verification import TestRun, run_hidden_tests, run_visible_tests
from trainer.cpus import available_cpus
from trainer.records import CheckReport, Problem, Task, TaskSet
from trainer.sandbox import Sandbox


@dataclass(frozen=True)
class _Check:
    reference_passed: bool
    start_failed: bool
    problems: list[Problem]


def check_tasks(task_set: TaskSet, sandbox: Sandbox, progress: Callable[[int, int], None] | None = None) -> CheckReport:
    """`progress` gets the tasks done and their total, in the caller's thread. What it raises cancels the check."""
    pool = ThreadPoolExecutor(available_cpus())
    try:
        futures = [pool.submit(_check, task, sandbox) for task in task_set.tasks]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()  # A broken sandbox ends the check at once.
            if progress:
                progress(done, len(futures))
    finally:
        pool.shutdown(cancel_futures=True)
    checks = [future.result() for future in futures]
    return CheckReport(
        format=task_set.format,
        tasks=len(checks),
        reference_passed=sum(check.reference_passed for check in checks),
        start_failed=sum(check.start_failed for check in checks),
        problems=(*task_set.problems, *(problem for check in checks for problem in check.problems)),
    )


def _check(task: Task, sandbox: Sandbox) -> _Check:
    messages = []
    reference_passed = False
    if task.reference is not None:
        solved = task.repository | task.reference
        hidden = run_hidden_tests(task, solved, sandbox)
        reference_passed = hidden.passed
        if not hidden.passed:
            messages.append(f"The reference solution fails the hidden tests: {_cause(hidden)}")
        elif task.visible_tests and not (visible := run_visible_tests(task, solved, sandbox)).passed:
            messages.append(f"The reference solution fails the visible tests: {_cause(visible)}")
    start_failed = not run_hidden_tests(task, task.repository, sandbox).passed
    if not start_failed:
        messages.append(
            "The starting code already passes, so doing nothing earns the reward. Add a test that it fails."
        )
    return _Check(reference_passed, start_failed, [Problem(task=task.id, message=message) for message in messages])


def _cause(run: TestRun) -> str:
    """The first failure. What the code printed ends at the last blank line."""
    return run.output.rpartition("\n\n")[2].partition("\n")[0]
