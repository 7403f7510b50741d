"""A task, ready for a group of rollouts: it hands out workspaces and runs tests."""

import asyncio
from collections.abc import Callable

from trainer.agent.offload import Offload
from trainer.agent.verification import TestRun, run_hidden_tests, run_visible_tests
from trainer.agent.workspace import Workspace
from trainer.records import Files, Task
from trainer.sandbox import Sandbox

_Suite = Callable[[Task, Files, Sandbox], TestRun]


class Environment:
    """Equal files are tested once. That saves time, and a flaky test cannot pay two equal patches differently."""

    def __init__(self, task: Task, sandbox: Sandbox, offload: Offload) -> None:
        self.task = task
        self.offload = offload
        self._sandbox = sandbox
        self._runs: dict[tuple[_Suite, frozenset[tuple[str, str]]], TestRun] = {}
        self._locks: dict[object, asyncio.Lock] = {}

    def workspace(self, files: Files | None = None) -> Workspace:
        return Workspace(self.task.repository if files is None else files, self._sandbox)

    async def run(self, workspace: Workspace, command: str, seconds_left: float) -> str:
        """What a shell command printed, and how it ended."""
        result = await self.offload(workspace.run, command, min(seconds_left, self._sandbox.config.command_seconds))
        ending = f"Stopped at the {result.limit} limit." if result.limit else f"Exit code {result.exit_code}."
        return f"{result.output.rstrip()}\n{ending}".lstrip("\n")

    async def visible_tests(self, files: Files) -> TestRun:
        return await self._test(run_visible_tests, files)

    async def hidden_tests(self, files: Files) -> TestRun:
        return await self._test(run_hidden_tests, files)

    async def _test(self, suite: _Suite, files: Files) -> TestRun:
        key = (suite, frozenset(files.items()))
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key not in self._runs:
                self._runs[key] = await self.offload(suite, self.task, files, self._sandbox)
        return self._runs[key]
