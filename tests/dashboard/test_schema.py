"""Schemathesis sends each operation of the API what its schema allows, and what it does not."""

import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import constants

from dashboard.accounts.models import User
from dashboard.runs import lifecycle
from tests.dashboard.samples import graded_group, report, reward
from trainer.records.events import Saved

HOOKS = 'import schemathesis\nschemathesis.serializer.alias("application/x-ndjson", "text/plain")\n'
SETTINGS = """
hooks = "hooks.py"

[parameters]
"path.run_id" = {run}
"path.group_id" = {group}
"path.rollout_id" = {rollout}
"path.checkpoint_id" = {checkpoint}
"path.person_id" = {person}
"""


@pytest.mark.slow
@pytest.mark.parametrize("fed", [False, True], ids=["our run", "a fed run"])
def test_no_request_makes_the_api_fail(server, run, token, tmp_path, monkeypatch, fed):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)  # Made-up names must not be looked up anywhere.
    report(run, reward(1, 0.5), graded_group(), Saved(kind="checkpoint", step=1, path=str(tmp_path / "gone")))
    group, other = run.group_set.get(), User.objects.create(username="other")
    known = {"run": run, "group": group, "rollout": group.rollouts.first(), "checkpoint": run.checkpoint_set.get()}
    if fed:
        known["run"] = lifecycle.open_fed_run("fed", other)
    settings = SETTINGS.format(person=other.pk, **{name: row.pk for name, row in known.items()})
    (tmp_path / "schemathesis.toml").write_text(settings)
    (tmp_path / "hooks.py").write_text(HOOKS)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"http://{server}/api/v1/openapi.json"),
        *("--header", f"Authorization: Bearer {token}", "--checks", "not_a_server_error"),
        *("--phases", "fuzzing", "--max-examples", "15", "--generation-deterministic", "--no-color"),
        *("--suppress-health-check", "all"),
        *(("--include-path-regex", "runs/.*/(metrics|series|groups|tasks)") if fed else ()),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
