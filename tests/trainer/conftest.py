import os

import landlockpy
import pytest

from tests.tiny import tiny_run
from trainer.config import SandboxConfig
from trainer.environments.sandbox import Sandbox, open_sandbox
from trainer.run.attempt import run_attempt
from trainer.tasks import dump_tasks

CHOSEN_KIND = os.environ.get("RANKWISE_SANDBOX", "auto")


@pytest.fixture(scope="session")
def sandbox() -> Sandbox:
    """Of the kind that the machine chooses, even if it is first asked for while `each_kind` holds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANKWISE_SANDBOX", CHOSEN_KIND)
        return open_sandbox(SandboxConfig())


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"])
def each_kind(request):
    """Every sandbox that the module opens is of this kind."""
    if request.param == "landlock" and not landlockpy.supported():
        pytest.skip("the kernel has no Landlock")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANKWISE_SANDBOX", request.param)
        yield request.param


@pytest.fixture(scope="module")
def each_sandbox(each_kind):
    return open_sandbox(SandboxConfig())


@pytest.fixture(scope="session")
def warm_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    run_attempt(tiny_run(folder, steps=1), folder)
    return str(folder / "final")


@pytest.fixture
def warm_run(tmp_path, warm_model):
    """A config that starts from a model which is warm already."""

    def config(model=None, tasks=None, **changes):
        made = tiny_run(tmp_path, model={"name": warm_model} | (model or {}), warm_start={"steps": 0}, **changes)
        if tasks:
            (tmp_path / "tiny.jsonl").write_text(dump_tasks(tasks))
        return made

    return config
