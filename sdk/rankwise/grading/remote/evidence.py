"""The evidence about one task, as the service gives it."""

import json
from collections.abc import Mapping
from typing import Any

from typing_extensions import Self

from rankwise.errors import InputError, RankwiseError
from rankwise.grading.protocol import Facts
from rankwise.grading.remote.messages import Answer, Call, GatherFacts, OpenTask, RunCommand, RunTests
from rankwise.grading.remote.service import EvidenceService
from rankwise.records import Files, Group, Task
from rankwise.settings import GraderConfig

TaskLike = Task | Mapping[str, Any]  # A task, or its row in any format that Rankwise reads.


class RemoteEvidence:
    def __init__(self, service: EvidenceService, given: Task | str, task: Task) -> None:
        self.task = task
        self.fault = ""  # Why a call failed. A grader only gives up then, and its caller may do without the sandbox.
        self._service, self._given = service, given

    @classmethod
    async def open(cls, service: EvidenceService, task: TaskLike) -> Self:
        """Raises InputError for a row that is no task, and SandboxError if the task cannot run."""
        given = task if isinstance(task, Task) else _as_json(task)
        opened = (await service.ask(given, OpenTask())).task
        assert opened
        return cls(service, given, opened)

    async def facts(self, group: Group, config: GraderConfig) -> Facts:
        facts = (await self._ask(GatherFacts(group=group, config=config))).facts
        assert facts
        return facts

    async def run(self, files: Files, command: str, seconds: float) -> str:
        return (await self._ask(RunCommand(files=files, command=command, seconds=seconds))).output

    async def test(self, files: Files) -> str:
        return (await self._ask(RunTests(files=files))).output

    async def _ask(self, call: Call) -> Answer:
        try:
            return await self._service.ask(self._given, call)
        except RankwiseError as error:
            self.fault = str(error)
            raise


def _as_json(row: Any) -> str:
    """Data sets give arrays and tensors for lists, and have columns of any type beside the task's."""
    try:
        fields = {str(name): value for name, value in row.items()}
        return json.dumps(fields, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    except AttributeError:
        raise InputError(f"The task is a {type(row).__name__}. Give its row of the data set, as a dict.") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The task's row cannot be written as JSON: {error}.") from None
