"""A task, ready for a group of rollouts: it opens sessions and runs tests."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from rankwise.errors import NotRunnableError
from rankwise.records import Files, Task
from trainer.cpus import Offload
from trainer.environments.session import Session
from trainer.environments.task_environment import TaskEnvironment, open_environment
from trainer.verification import TestRun
from trainer.verification.checking import Checker, TaskCheck
from trainer.verification.verifier import run_tests, run_visible_tests, verify

Result = TypeVar("Result")


class PreparedTask:
    """Equal files are tested once. That saves time, and a flaky test cannot pay two equal patches differently."""

    def __init__(self, environment: TaskEnvironment, offload: Offload, check: Callable[[], TaskCheck]) -> None:
        """The task is checked when its hidden tests are first needed."""
        self.task = environment.task
        self.offload = offload
        self.environment = environment
        self._check = check
        self._run_visible_tests = partial(run_visible_tests, environment)
        self._runs: dict[object, Any] = {}
        self._locks: dict[object, asyncio.Lock] = {}

    @classmethod
    async def open(cls, task: Task, checker: Checker, offload: Offload) -> Self:
        """Raises NotRunnableError."""
        return cls(await offload(open_environment, task, checker.sandbox), offload, partial(checker.check, task))

    def session(self, files: Files | None = None) -> Session:
        """In a fresh copy of the task's repository, or of these files."""
        return Session(self.environment, self.task.repository if files is None else files, self.offload)

    async def visible_tests(self, files: Files) -> TestRun:
        return await self.once(self._run_visible_tests, files)

    async def hidden_tests(self, files: Files) -> TestRun:
        """Without the control run, for graders that take a passing patch apart."""
        return await self.once(self._run_tests, files)

    async def verify(self, files: Files) -> TestRun:
        """What decides the reward."""
        return await self.once(self._verify, files)

    def _run_tests(self, files: Files) -> TestRun:
        return run_tests(self.environment, files, self._check().calibration)

    def _verify(self, files: Files) -> TestRun:
        if (check := self._check()).faults:  # It was drawn while a fault of the sandbox kept it from being checked.
            raise NotRunnableError(check.faults[0])
        return verify(self.environment, files, check.calibration)

    async def once(self, testing: Callable[[Files], Result], files: Files, attempt: int = 1) -> Result:
        """Runs `testing` off the event loop, or returns the result that this attempt gave for equal files before."""
        key = (testing, frozenset(files.items()), attempt)
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key not in self._runs:
                self._runs[key] = await self.offload(testing, files)
        result: Result = self._runs[key]
        return result
