"""Keeps a run from tasks whose pass cannot be trusted here, and lists each one with the reason.

Checking a large set would delay a run by hours, so only its first tasks are checked at the start, and the others when
they are first drawn. Either way such a task is passed over, so the draws do not depend on when it was found.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from rankwise.errors import InputError, SandboxError
from rankwise.records import Task
from trainer.cpus import Offload
from trainer.environments.task_environment import why_not_runnable
from trainer.records.wording import counted
from trainer.tasks.loading import SourcedTask, Split
from trainer.verification.checking import Checker, TaskCheck
from trainer.verification.prepared import PreparedTask

EARLY_SECONDS = 15


class Screening:
    def __init__(self, checker: Checker, offload: Offload, warn: Callable[[str], None]) -> None:
        self.checker, self.offload = checker, offload
        self._warn = warn
        self._reasons: dict[tuple[str, str], str] = {}
        self._noted: set[tuple[str, str]] = set()

    @property
    def first_reason(self) -> str:
        return next((f"{task}: {reason}" for (_, task), reason in self._reasons.items()), "")

    def has_left_out(self, item: SourcedTask) -> bool:
        return (item.source, item.task.id) in self._reasons

    def runnable(self, split: Split) -> Split:
        """Without the tasks whose image, repository or environment this machine lacks, which is quick to tell."""
        return Split(self._runnable("training", split.train), self._runnable("held-out", split.held_out))

    def check_early(self, items: Sequence[SourcedTask]) -> None:
        for number, _ in self.checker.check_all([item.task for item in items], EARLY_SECONDS):
            with suppress(SandboxError):
                self._note(items[number], self.checker.check(items[number].task))

    async def prepare(self, task: Task) -> PreparedTask:
        return await PreparedTask.open(task, self.checker, self.offload)

    async def admits(self, item: SourcedTask) -> bool:
        """A sandbox that fails is no fault of the task's. Its rollouts will be broken, and say why."""
        with suppress(SandboxError):
            self._note(item, await self.offload(self.checker.check, item.task))
        return not self.has_left_out(item)

    async def first(self, items: Sequence[SourcedTask], count: int) -> list[SourcedTask]:
        """The first `count` that are admitted."""
        admitted: list[SourcedTask] = []
        while items and (missing := count - len(admitted)):
            await asyncio.gather(*map(self.admits, items[:missing]))
            admitted += [item for item in items[:missing] if not self.has_left_out(item)]
            items = items[missing:]
        return admitted

    def _runnable(self, name: str, items: Sequence[SourcedTask]) -> list[SourcedTask]:
        kept, by_reason = [], defaultdict(list)
        for item in items:
            if reason := why_not_runnable(item.task, self.checker.sandbox):
                by_reason[reason].append(item.task.id)
            else:
                kept.append(item)
        for reason, ids in by_reason.items():
            if not kept:
                raise InputError(f"No {name} task can run here. {ids[0]}: {reason}")
            self._warn(
                f"Left out, since {counted(len(ids), f'{name} task')} cannot run here: {', '.join(ids)}. {reason}"
            )
        return kept

    def _note(self, item: SourcedTask, check: TaskCheck) -> None:
        if (key := (item.source, item.task.id)) in self._noted:
            return
        self._noted.add(key)
        if check.faults:
            self._reasons[key] = " ".join(check.faults)
            self._warn(f"Task {item.task.id} of {item.source} is left out. {self._reasons[key]}")
        elif check.warnings:
            self._warn(f"Task {item.task.id} of {item.source} is kept. {' '.join(check.warnings)}")
