"""Requests to a running trainer: a file in the run's folder that others append to, and it reads.

A pause waits for the step under way. A stop gives that step up. Both end with a checkpoint. A block holds from
the next step.
"""

import asyncio
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from rankwise.records import Record

CONTROL_NAME = "control.jsonl"
POLL_SECONDS = 0.5

Halt = Literal["pause", "stop"]
HALTS: dict[Halt, Literal["paused", "stopped"]] = {"pause": "paused", "stop": "stopped"}  # The status after each.


class Request(Record):
    version: Literal[1] = 1
    attempt: int  # A request binds one attempt, so a resumed run does not pause again.
    command: Literal[Halt, "block", "unblock"]
    source: str = ""  # With `task`, what is blocked.
    task: str = ""


def send(folder: Path, request: Request) -> None:
    with (folder / CONTROL_NAME).open("a") as control:
        control.write(request.model_dump_json() + "\n")


def requested_halt(folder: Path, attempt: int) -> Halt | None:
    """The halt asked of this attempt, if any. A stop outranks a pause."""
    commands = {request.command for request in _requests(folder, attempt)}
    return "stop" if "stop" in commands else "pause" if "pause" in commands else None


def blocked_tasks(folder: Path, attempt: int) -> set[tuple[str, str]]:
    """Each as its task set and its id."""
    latest = {(request.source, request.task): request.command for request in _requests(folder, attempt)}
    return {task for task, command in latest.items() if command == "block"}


async def until_halted(work: asyncio.Future[Any], folder: Path, attempt: int, heeded: Container[Halt]) -> Halt | None:
    """Wait for the work and raise what it raises, or else cancel it for a halt, which is returned."""
    while not work.done():
        if (halt := requested_halt(folder, attempt)) and halt in heeded:
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work
                break  # It was just finishing.
            return halt
        await asyncio.wait([work], timeout=POLL_SECONDS)
    work.result()
    return None


def _requests(folder: Path, attempt: int) -> Iterator[Request]:
    path = folder / CONTROL_NAME
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValidationError):  # The line is still being written.
            if (request := Request.model_validate_json(line)).attempt == attempt:
                yield request
