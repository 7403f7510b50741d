import pytest

from trainer.config import SandboxConfig
from trainer.sandbox import Sandbox, open_sandbox


@pytest.fixture(scope="session")
def sandbox() -> Sandbox:
    return open_sandbox(SandboxConfig())
