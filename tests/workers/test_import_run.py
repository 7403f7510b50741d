import json
import os
import signal

import pytest
from django.db import connection

from dashboard.metrics import storage
from dashboard.rollouts.models import Rollout
from dashboard.runs.models import Run
from rankwise.events import Ended, GroupFinished, Measured
from tests.saving import as_lines, as_parquet
from tests.scripted import group_of, rollout
from tests.workers.harness import Program, eventually, rankwise
from trainer.records.events import Started
from trainer.reporting.event_log import EventLog
from workers.stack.layout import current_layout
from workers.stack.postgres import database_url

COMPLETIONS = [
    {"step": 1, "prompt": "a", "completion": text, "tests": float(text == "y"), "advantage": 0.0} for text in "xy"
]


@pytest.fixture
def services_of_the_test(admin):
    return {
        "DATABASE_URL": database_url(current_layout(), connection.settings_dict["NAME"]),
        "REDIS_URL": os.environ["REDIS_URL"],
    }


def curve(key):
    return storage.read(Run.objects.get(), [key]).get(key, {"value": []})["value"]


@pytest.mark.slow
def test_a_dry_run_needs_no_server_and_one_bad_path_stops_no_other(home, tmp_path):
    (good := tmp_path / "completions.parquet").write_bytes(as_parquet(COMPLETIONS))
    report = json.loads(rankwise(home, "import_run", good, tmp_path / "gone", "--dry-run", "--json").stdout)
    assert [report[key] for key in ("groups", "rollouts", "passed", "unlabelled", "points")] == [1, 2, 1, 0, 0]
    assert (["cannot be read" in problem for problem in report["problems"]], home.exists()) == ([True], False)


@pytest.mark.slow
def test_the_same_paths_go_into_the_same_run_with_or_without_a_server(home, tmp_path):
    (file := tmp_path / "completions.parquet").write_bytes(as_parquet(COMPLETIONS))
    first, second = (json.loads(rankwise(home, "import_run", file, "--json").stdout) for _ in range(2))
    assert (first["added_rollouts"], second["added_rollouts"], second["rollouts"], second["id"]) == (
        2,
        0,
        2,
        first["id"],
    )


@pytest.mark.slow
def test_a_followed_folder_is_live_and_a_half_written_file_does_no_harm(home, tmp_path, services_of_the_test):
    out = tmp_path / "out"
    with Program(home, "import_run", "--follow", out, **services_of_the_test) as follower:
        eventually(Run.objects.exists)
        out.mkdir()
        (out / "completions_00001.parquet").write_bytes(as_parquet(COMPLETIONS)[:-9])
        (out / "trainer_state.json").write_bytes(as_lines([{"log_history": [{"step": 1, "entropy": 2}]}]))
        eventually(lambda: list(curve("policy/entropy")) == [2])
        (out / "completions_00001.parquet").write_bytes(as_parquet(COMPLETIONS))
        eventually(lambda: Rollout.objects.count() == 2)
        assert follower.stop(signal.SIGINT) == 0
    assert (Run.objects.get().status, Rollout.objects.count()) == ("finished", 2)


@pytest.mark.slow
def test_a_run_of_our_own_is_followed_through_a_resume_to_its_end(home, tmp_path, services_of_the_test):
    def attempt(value, status):
        log = EventLog(tmp_path / "events.jsonl")
        log.write(Started(step=0, steps=1, kept_through=0))
        log.write(GroupFinished(step=1, use="trained", group=group_of(rollout("a"))))
        log.write(Measured(step=1, values={"reward/mean": value}))
        log.write(Ended(status=status, step=1))

    with Program(home, "import_run", "--follow", tmp_path / "events.jsonl", **services_of_the_test) as follower:
        eventually(Run.objects.exists)
        attempt(0.25, "paused")
        eventually(Run.objects.filter(status="paused").exists)
        attempt(0.75, "finished")
        assert follower.process.wait(60) == 0
    assert (list(curve("reward/mean")), Run.objects.get().status) == ([0.75], "finished")
    assert list(Run.objects.get().group_set.order_by("pk").values_list("superseded", flat=True)) == [True, False]


@pytest.mark.slow
def test_doctor_names_the_sandbox_in_use(home):
    assert "bubblewrap" in rankwise(home, "doctor").stdout
    refused = rankwise(home, "doctor", RANKWISE_SANDBOX="none")
    assert (refused.returncode, "Set it to auto" in " ".join(refused.stdout.split())) == (1, True)
