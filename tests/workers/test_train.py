"""`rankwise train`, with the real trainer under accelerate."""

import json
import signal

import pytest

from rankwise.events import Ended, GroupFinished
from tests.runs import curve
from tests.tiny import tiny_run, tiny_task
from tests.workers.harness import Program, alive, eventually, rankwise
from trainer.records.events import LOG_NAME, Started
from trainer.reporting.event_log import read_events
from trainer.run.attempt import run_attempt
from trainer.tasks import dump_tasks

pytestmark = pytest.mark.slow


def bodies(folder, kind):
    return [event.body for event, _ in read_events(folder / LOG_NAME) if isinstance(event.body, kind)]


def test_ctrl_c_pauses_and_the_same_command_finishes_whatever_accelerate_was_configured_to_do(home, tmp_path):
    config, out, hub = tmp_path / "run.toml", tmp_path / "out", tmp_path / "hub"
    config.write_text(tiny_run(tmp_path).to_toml())
    (hub / "accelerate").mkdir(parents=True)
    (hub / "accelerate/default_config.yaml").write_text("distributed_type: DEEPSPEED\nnum_processes: 8\n")

    with Program(home, "train", config, "--out", out, HF_HOME=str(hub)) as train:
        eventually(lambda: bodies(out, Started) or train.process.poll())
        assert train.stop(signal.SIGINT) == 130
    assert "To go on: rankwise train" in train.output

    resumed = rankwise(home, "train", config, "--out", out, HF_HOME=str(hub))
    assert resumed.returncode == 0, resumed.stderr
    assert "reward" in resumed.stdout
    assert f"The trained model is in {out / 'final'}" in resumed.stdout
    assert [ended.status for ended in bodies(out, Ended)] == ["paused", "finished"]


def test_a_failure_exits_with_its_cause(home, tmp_path):
    (tmp_path / "run.toml").write_text(f"[tasks]\ntrain = ['{tmp_path}/missing.jsonl']\n[model]\nname = '{tmp_path}'")
    result = rankwise(home, "train", tmp_path / "run.toml", "--out", tmp_path / "out")
    assert result.returncode == 1
    assert result.stderr.strip() == f"The run failed. {bodies(tmp_path / 'out', Ended)[0].cause}"


def test_a_trainer_killed_under_its_launcher_is_explained(home, tmp_path):
    config, out = tmp_path / "run.toml", tmp_path / "out"
    config.write_text(tiny_run(tmp_path, steps=10_000).to_toml())
    with Program(home, "train", config, "--out", out) as train:
        eventually(lambda: bodies(out, Started) or train.process.poll())
        assert "another `rankwise train` writes here" in rankwise(home, "train", config, "--out", out).stderr
        processes = train.descendants()
        train.descendant("-m", "trainer").kill()
        assert train.process.wait(60) == 1
    assert "ran out of memory" in train.output
    assert "Traceback" not in train.output
    assert not alive(processes)


def test_any_checkpoint_is_evaluated_on_any_task_set(home, tmp_path):
    out, others = tmp_path / "out", tmp_path / "others.jsonl"
    run_attempt(tiny_run(tmp_path, steps=1), out)
    others.write_text(dump_tasks([tiny_task(number) for number in range(3)]))

    def figures(path, *more):
        done = rankwise(home, "evaluate", path, "--json", *more)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert figures(out)["avg@8"] == curve(out, "eval/pass_rate")[1]
    measured = figures(
        out / "checkpoints" / "step-000000", "--tasks", others, "--samples", 6, "--out", tmp_path / "kept"
    )
    assert list(measured) == ["avg@6", "pass@2", "pass@4", "pass@6"]
    assert list(measured.values()) == sorted(measured.values())
    assert len(bodies(tmp_path / "kept", GroupFinished)) == 3
    assert "neither a checkpoint" in rankwise(home, "evaluate", tmp_path).stderr
