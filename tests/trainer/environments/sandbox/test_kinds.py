import asyncio
from contextlib import contextmanager

import pytest

from rankwise.errors import SandboxError
from rankwise.records import Task
from trainer.config import SandboxConfig
from trainer.cpus import Offload
from trainer.environments.sandbox import KINDS, OpenSandbox, open_sandbox
from trainer.verification.checking import Checker
from trainer.verification.prepared import PreparedTask

TASK = Task(
    id="two",
    statement="Make it 2.",
    files={"calc.py": "x = 1\n"},
    reference={"calc.py": "x = 2\n"},
    hidden_tests={"test_it.py": "import calc\ndef test_it():\n    assert calc.x == 2\n"},
)


def test_a_new_kind_needs_only_a_class_and_its_registration(sandbox, monkeypatch):
    workspaces = []

    class Logged:
        """It has only what the protocol asks for, and leaves the isolation to the machine's own kind."""

        name, advice = "logged", "It works wherever another kind does."

        def __init__(self, config, view):
            self.config, self._inner = config, type(sandbox)(config, view)

        def with_python(self, environment, imports_repository):
            other = object.__new__(Logged)
            other.config, other._inner = self.config, self._inner.with_python(environment, imports_repository)
            return other

        @contextmanager
        def open(self, folder):
            workspaces.append(log := [])
            with self._inner.open(folder) as opened:
                yield OpenSandbox(opened.root, lambda command: log.append(command.argv[-1]) or opened.run(command))
            log.append("closed")

    async def roll_out():
        prepared = await PreparedTask.open(TASK, Checker(open_sandbox(SandboxConfig())), Offload(deterministic=True))
        workspaces.clear()
        async with prepared.session() as session:
            await session.exec("rm calc.py", 30)
            await session.exec("echo x=2 > calc.py", 30)
            return await prepared.verify((await session.diff()).files)

    monkeypatch.setitem(KINDS, "logged", Logged)
    monkeypatch.setenv("RANKWISE_SANDBOX", "logged")
    assert asyncio.run(roll_out()).passed
    of_the_rollout, *of_the_tests = workspaces
    assert of_the_rollout == ["rm calc.py", "echo x=2 > calc.py", "closed"]
    assert {log[-1] for log in of_the_tests} == {"closed"}


def test_an_unknown_kind_is_refused_with_the_known_ones(monkeypatch):
    monkeypatch.setenv("RANKWISE_SANDBOX", "chroot")
    with pytest.raises(SandboxError, match=r"is 'chroot'\. Set it to auto, bubblewrap or landlock"):
        open_sandbox(SandboxConfig())
