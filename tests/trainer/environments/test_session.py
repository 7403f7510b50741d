import asyncio
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest

from rankwise.records import Repo, Task
from tests.trainer.environments.commands import running, unique_sleep, wait_until
from trainer.config import SandboxConfig
from trainer.cpus import Offload
from trainer.environments.checkouts import check_out
from trainer.environments.sandbox import open_sandbox
from trainer.environments.session import Session
from trainer.environments.task_environment import TaskEnvironment

FILES = {"a.txt": "one\n"}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder in which workspaces are made."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def environment(sandbox):
    checkout = check_out(Repo(test_command="true"), "a.txt", lambda to: (to / "a.txt").write_text(FILES["a.txt"]))
    task = Task(id="t", statement="Count on.", files=FILES, hidden_tests={"test_it.py": "def test_it(): pass"})
    return TaskEnvironment(task, sandbox, checkout)


class SlowSandbox:
    """It waits at one stage, opening or closing, until it is released."""

    def __init__(self, inner, stage):
        self.config, self._inner, self._stage = inner.config, inner, stage
        self.reached, self.released = threading.Event(), threading.Event()

    @contextmanager
    def open(self, folder):
        with self._inner.open(folder) as opened:
            self._wait_at("opening")
            yield opened
            self._wait_at("closing")

    def _wait_at(self, stage):
        if stage == self._stage:
            self.reached.set()
            assert self.released.wait(60), "The event loop is blocked."


def test_a_deterministic_session_never_yields_to_the_event_loop(environment, scratch):
    async def work():
        async with Session(environment, FILES, Offload(deterministic=True)) as session:
            await session.write("b.txt", await session.read("a.txt"))
            await session.exec("echo two >> b.txt", 30)
            return await session.diff()

    with pytest.raises(StopIteration) as finished:
        work().send(None)
    assert finished.value.value.files == FILES | {"b.txt": "one\ntwo\n"}
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("stage", ["opening", "closing"])
def test_opening_and_closing_leave_the_loop_free_and_leak_nothing_when_cancelled(environment, scratch, stage):
    slow = SlowSandbox(environment.sandbox, stage)
    session = Session(replace(environment, sandbox=slow), FILES, Offload(deterministic=False))

    async def work():
        async with session:
            pass

    async def cancel():
        working = asyncio.create_task(work())
        await asyncio.to_thread(slow.reached.wait, 60)
        working.cancel()
        await asyncio.wait([working])
        return working.cancelled()

    assert asyncio.run(cancel())
    assert list(scratch.iterdir())
    slow.released.set()
    assert wait_until(lambda: not list(scratch.iterdir()))


def test_cancelling_ends_the_running_command_and_removes_the_files(environment, request):
    patient = open_sandbox(SandboxConfig(command_seconds=600))
    scratch, sleep = request.getfixturevalue("scratch"), unique_sleep()

    async def work():
        async with Session(replace(environment, sandbox=patient), FILES, Offload(deterministic=False)) as session:
            await session.exec(sleep, 600)

    async def cancel():
        working = asyncio.create_task(work())
        assert await asyncio.to_thread(wait_until, lambda: running(sleep))
        working.cancel()

    asyncio.run(cancel())
    assert wait_until(lambda: not running(sleep) and not list(scratch.iterdir()))


def test_an_error_closes_the_session(environment, scratch):
    session = Session(environment, FILES, Offload(deterministic=False))

    async def work():
        async with session:
            raise LookupError

    with pytest.raises(LookupError):
        asyncio.run(work())
    assert not list(scratch.iterdir())


def test_a_read_during_a_command_leaves_the_event_loop_free_to_close_the_session(environment, scratch):
    async def work():
        async with Session(environment, FILES, Offload(deterministic=False)) as session:
            command = asyncio.create_task(session.exec("sleep 600", 600))
            reading = asyncio.create_task(session.read("a.txt"))
            await asyncio.sleep(0.2)
            assert not command.done()
        return await asyncio.gather(command, reading, return_exceptions=True)

    _, refusal = asyncio.run(work())
    assert "is closed" in str(refusal)
    assert not list(scratch.iterdir())
