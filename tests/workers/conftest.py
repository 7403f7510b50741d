from pathlib import Path

import pytest

from dashboard.accounts.access import ensure_first_admin
from dashboard.accounts.models import User
from dashboard.tasksets import catalog
from tests.dashboard.flushing import quick_flush  # noqa: F401
from tests.tiny import tiny_run
from tests.workers.harness import ENDLESS
from trainer.config import RunConfig
from trainer.tasks import read_tasks


@pytest.fixture
def home(tmp_path: Path, server_programs: None) -> Path:
    """A data folder that does not exist yet."""
    return tmp_path / "home"


@pytest.fixture
def admin(transactional_db: None) -> User:
    """Other threads and processes see what the test writes, because no transaction wraps it."""
    return ensure_first_admin()


@pytest.fixture
def endless(tmp_path, admin) -> RunConfig:
    config = tiny_run(tmp_path, **ENDLESS, checkpoints={"every": 1})
    catalog.add("tiny", "tiny.jsonl", read_tasks(tmp_path / "tiny.jsonl"), admin)
    return config
