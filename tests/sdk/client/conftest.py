import shutil

import pytest

from rankwise.client.opening import RANK_VARIABLES
from tests.sdk.client.scripts import kill_senders


@pytest.fixture(autouse=True)
def spool(tmp_path, monkeypatch):
    """The folder that runs go to by default."""
    for name in ("RANKWISE_URL", "RANKWISE_TOKEN", "RANKWISE_DIR", "RANKWISE_MODE", *RANK_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "rankwise-runs"
    shutil.rmtree(tmp_path / "rankwise-runs", ignore_errors=True)
    kill_senders(tmp_path)
