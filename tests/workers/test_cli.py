import json
import subprocess
import sys

import pytest

from tests.dashboard.cases import mostly_slow
from tests.workers.harness import TASK, rankwise
from trainer.tasks import dump_tasks
from workers.cli import COMMANDS


@pytest.mark.slow
def test_help_lists_our_commands_first_and_writes_nothing(home):
    listing = rankwise(home, "--help").stdout
    positions = [listing.index(f" {name} ") for name in COMMANDS]
    assert positions == sorted(positions)
    assert positions[-1] < listing.index("migrate")
    assert not home.exists()


@pytest.mark.slow
def test_djangos_deployment_check_is_clean_behind_tls(home):
    result = rankwise(home, "check", "--deploy", "--fail-level", "WARNING", RANKWISE_URL="https://rankwise.example.org")
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_doctor_names_the_fix_for_each_service_that_is_down(home):
    result = rankwise(home, "doctor", DATABASE_URL=f"postgresql:///none?host={home}", REDIS_URL=f"unix://{home}/none")
    report = " ".join(result.stdout.split())
    assert result.returncode == 1
    assert all(f"Start it, or correct {name}" in report for name in ("DATABASE_URL", "REDIS_URL"))
    assert all(f" {subject} " in report for subject in ("Versions", "Sandbox", "GPUs", "Data disk"))


@pytest.mark.slow
def test_no_command_loads_torch():
    script = (
        "import sys, django; django.setup()\n"
        "from django.core.management import load_command_class\n"
        f"[load_command_class('workers', name) for name in {COMMANDS}]\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.slow
def test_check_tasks_reports_as_one_json_object_or_for_people(home, tmp_path):
    solved = TASK.model_copy(update={"id": "solved [already]", "files": TASK.reference})
    (tmp_path / "tasks.jsonl").write_text(dump_tasks([TASK, solved]))

    report = json.loads(rankwise(home, "check_tasks", tmp_path / "tasks.jsonl", "--json").stdout)
    assert (report["tasks"], report["reference_passed"], report["start_failed"]) == (2, 2, 1)
    assert [problem["task"] for problem in report["problems"]] == [solved.id]
    assert solved.id in rankwise(home, "check_tasks", tmp_path / "tasks.jsonl").stdout


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    mostly_slow(
        [
            (["check_tasks", "missing.jsonl", "--json"], {}, "missing.jsonl"),
            (["train", "dmeo", "--out", "unused"], {}, "The presets are: cpu, demo"),
            (["up"], {"RANKWISE_URL": "rankwise.example.org"}, "RANKWISE_URL must be an address"),
            (["restore", "missing.zip"], {}, "missing.zip"),
            (["worker"], {}, "Start `rankwise up`"),
            (["up", "--port", "70000"], {}, "from 0 to 65535"),
            (["token"], {"DATABASE_URL": "sqlite:///data"}, "DATABASE_URL must start with postgresql://"),
        ],
        quick_every=7,
    ),
)
def test_bad_input_gets_a_message_and_no_traceback(home, arguments, variables, message):
    result = rankwise(home, *arguments, **variables)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout == ""
