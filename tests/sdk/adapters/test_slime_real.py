"""slime's own train.py, parser, rollout manager and advantage function, in a real Ray without a network.

RANKWISE_TEST_SLIME names a checkout of slime. ray and wandb must be installed, or be on PYTHONPATH.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sdk.adapters.slime_batches import GROUPS, Logged, expected_advantages, for_each_branch

CHECKOUT = os.environ.get("RANKWISE_TEST_SLIME")
ROOT = Path(__file__).parents[3]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHECKOUT, reason="RANKWISE_TEST_SLIME is not set")]

COMMAND = """
    --rollout-function-path tests.sdk.adapters.slime_on_cpu.rollout --rollout-num-gpus 0 --sglang-router-ip 127.0.0.1
    --rollout-batch-size 2 --n-samples-per-prompt 4 --global-batch-size 8 --num-rollout 1
    --save checkpoints --load checkpoints --save-interval 1
    --eval-interval 1 --eval-prompt-data held_out unread.jsonl --n-samples-per-eval-prompt 2
    --wandb-key hushhush --sglang-api-key hushhush
"""
GAGAR = """
    --custom-reward-post-process-path rankwise.adapters.slime.gagar
    --custom-eval-rollout-log-function-path rankwise.adapters.slime.log_evaluation
    --custom-megatron-init-path rankwise.adapters.slime.forward
"""
# On a busy machine Ray gives up on its node, or starts a slow worker again and again.
PATIENCE = {"RAY_raylet_start_wait_time_s": "300", "RAY_worker_register_timeout_seconds": "300"}


def train(folder, flags):
    paths = [str(ROOT), str(ROOT / "sdk"), CHECKOUT, os.environ.get("PYTHONPATH", "")]
    without_network = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc"]
    program = [sys.executable, "-m", "tests.sdk.adapters.slime_on_cpu", *COMMAND.split(), *flags.split()]
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    return subprocess.run(
        [*without_network, "--tmpfs", "/tmp/ray", "--die-with-parent", *program],
        env=variables | PATIENCE,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def trained(folder, flags):
    """What the training actor got at each step so far."""
    done = train(folder, flags)
    assert done.returncode == 0, done.stdout
    return [json.loads(line) for line in (folder / "trained.jsonl").read_text().splitlines()]


def test_slime_trains_on_our_advantages_and_resumes_the_same_run(tmp_path):
    trained(tmp_path, f"{GAGAR} --branched")
    steps = trained(tmp_path, f"{GAGAR} --branched --num-rollout 2")

    expected, logged = expected_advantages(), Logged(tmp_path / "rankwise-runs")
    assert len(steps) == 2
    for step in steps:
        assert step["advantages"] == [pytest.approx([one] * 3) for one in for_each_branch(expected)]
        assert step["raw_reward"] == for_each_branch([[reward for reward, _, _ in group] for group in GROUPS])
    assert logged.advantages() == expected * 2
    first, resumed = logged.openings
    assert (resumed["run"], first["from_step"], resumed["from_step"]) == (first["run"], 0, 1)
    assert logged.curve("eval/held_out") == logged.curve("eval/pass_rate") == [(0, 0.25), (1, 0.25), (2, 0.25)]
    assert logged.curve("eval/pass_at_2")[0] == (0, 0.5)
    assert logged.curve("policy/entropy") == [(1, 0.5), (2, 0.5)]
    assert logged.curve("length/tokens_mean") == [(1, 3), (2, 3)]
    assert [(end["status"], end["step"]) for end in logged.of_type("ended")] == [("finished", 1), ("finished", 2)]
    assert first["config"]["n_samples_per_prompt"] == 4
    assert "hushhush" not in json.dumps(first)


def test_a_shadow_leaves_slime_exactly_as_it_was(tmp_path):
    (tmp_path / "options.yaml").write_text("rankwise:\n  shadow: true\n")
    trained(tmp_path, "")
    plain, shadowed = trained(tmp_path, f"{GAGAR} --custom-config-path options.yaml --start-rollout-id 0")

    logged = Logged(tmp_path / "rankwise-runs")
    assert shadowed == plain
    assert [one for group in logged.advantages() for one in group] == [tokens[0] for tokens in plain["advantages"]]
    assert logged.advantages("shadow") == expected_advantages()


def test_whitening_that_only_the_training_actors_are_given_is_refused(tmp_path):
    (tmp_path / "roles.yaml").write_text("megatron:\n- role: actor\n  overrides: {normalize_advantages: true}\n")
    done = train(tmp_path, f"{GAGAR} --megatron-config-path roles.yaml")

    assert done.returncode != 0
    assert "Remove --normalize-advantages" in done.stdout
    assert not (tmp_path / "trained.jsonl").exists()
