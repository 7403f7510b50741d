"""Serves the evidence that needs a sandbox to a ranker in another process. rankwise/grading/remote/ is its client."""

import asyncio
import json
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from rankwise.errors import InputError, NotRunnableError, RankwiseError
from rankwise.grading.remote.messages import Answer, GatherFacts, OpenTask, Request, RunCommand, RunTests
from rankwise.records import Record, Task
from rankwise.transcripts import asked_in, dialogue_of
from trainer.cpus import Offload
from trainer.environments.sandbox import Sandbox
from trainer.environments.task_environment import TaskEnvironment, open_environment, why_not_runnable
from trainer.files import Row
from trainer.grading.evidence import SandboxEvidence
from trainer.grading.foreign import foreign_facts
from trainer.tasks.reading import task_of
from trainer.verification.checking import TaskCheck, check_environment
from trainer.verification.prepared import PreparedTask

MAX_TASKS = 64  # Each holds its repository's text.


class BadRowError(InputError):
    """A row is no task."""


class EvidenceServer:
    def __init__(self, sandbox: Sandbox, send: Callable[[Record], None]) -> None:
        self._sandbox, self._send = sandbox, send
        self._offload = Offload(deterministic=False)
        self._checked: dict[str, asyncio.Future[tuple[TaskEnvironment, TaskCheck]]] = {}  # The latest used is last.
        self._answering: set[asyncio.Task[None]] = set()

    async def serve(self, requests: BinaryIO) -> None:
        """Until the requests end or the parent dies. A process that it forked may keep them open."""
        loop, parent = asyncio.get_running_loop(), os.getppid()
        ended = asyncio.Event()

        def read() -> None:
            try:
                for line in requests:
                    loop.call_soon_threadsafe(self._take, Request.model_validate_json(line))
            finally:
                loop.call_soon_threadsafe(ended.set)

        threading.Thread(target=read, daemon=True).start()
        ending = asyncio.create_task(ended.wait())
        while not ending.done() and os.getppid() == parent:
            await asyncio.wait([ending], timeout=1)

    def _take(self, request: Request) -> None:
        self._answering.add(answering := asyncio.create_task(self._answer(request)))
        answering.add_done_callback(self._answering.discard)

    async def _answer(self, request: Request) -> None:
        try:
            self._send(await self._carry_out(request))
        except Exception as error:  # No task and no patch may end the service.
            cause = str(error) if isinstance(error, RankwiseError) else f"Running the task failed: {error!r}."
            self._send(Answer(id=request.id, error=cause, is_bad_row=isinstance(error, BadRowError)))

    async def _carry_out(self, request: Request) -> Answer:
        prepared, answer = await self._prepared(request.task), partial(Answer, id=request.id)
        match request.call:
            case OpenTask():
                return answer(task=prepared.task)
            case GatherFacts(group=group, config=config):
                return answer(facts=await foreign_facts(group, prepared, self._sandbox, config))
            case RunCommand(files=files, command=command, seconds=seconds):
                return answer(output=await SandboxEvidence(prepared).run(files, command, seconds))
            case RunTests(files=files):
                return answer(output=await SandboxEvidence(prepared).test(files))

    async def _prepared(self, given: Task | str) -> PreparedTask:
        """A new one for each request, since it remembers every run. Only the environment and the check are kept."""
        key = given if isinstance(given, str) else given.model_dump_json()
        checking = self._checked.pop(key, None) or asyncio.ensure_future(self._offload(self._check, given))
        self._checked[key] = checking
        if len(self._checked) > MAX_TASKS:
            del self._checked[next(iter(self._checked))]
        try:
            environment, check = await checking
        except Exception:
            self._checked.pop(key, None)  # What is missing may be there next time.
            raise
        if check.faults:
            raise NotRunnableError(f"Task {environment.task.id} cannot be trusted here. {check.faults[0]}")
        return PreparedTask(environment, self._offload, lambda: check)

    def _check(self, given: Task | str) -> tuple[TaskEnvironment, TaskCheck]:
        task = _read(given) if isinstance(given, str) else given
        if task.answer is not None:
            raise NotRunnableError("The task is a question, which has no tests to run.")
        try:
            if reason := why_not_runnable(task, self._sandbox):
                raise NotRunnableError(reason)
            environment = open_environment(task, self._sandbox)
        except NotRunnableError as error:
            raise NotRunnableError(f"Task {task.id} cannot run here. {error}") from None
        return environment, check_environment(environment)


def _read(row: str) -> Task:
    """A table has NaN for what is missing. And a data set that was made ready for a chat has messages as its prompt."""
    fields = json.loads(row, parse_constant=lambda _: None)
    try:
        if isinstance(fields.get("prompt"), list) and "reward_model" not in fields:
            fields["prompt"] = asked_in(dialogue_of(fields["prompt"]).prompt)
        return task_of(Row.of(1, fields))
    except InputError as error:
        raise BadRowError(f"The row is no task: {error} Give the row as its data set has it, with its tests.") from None
