from pathlib import Path

import pytest

from dashboard.accounts.access import ensure_first_admin
from dashboard.accounts.models import User


@pytest.fixture
def home(tmp_path: Path, server_programs: None) -> Path:
    """A data folder that does not exist yet."""
    return tmp_path / "home"


@pytest.fixture
def admin(transactional_db: None) -> User:
    """Other threads and processes see what the test writes, because no transaction wraps it."""
    return ensure_first_admin()
