"""Installs verl beside this environment's torch, and runs commands through it in a namespace without a network."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import uv
from filelock import FileLock

from rankwise.client.lines import Line, Opened
from tests.conftest import TOOLS
from tests.sdk.adapters.verl.script import TASKS
from tests.tiny import tiny_model

HERE = Path(__file__).parent
ROOT = HERE.parents[3]
STAND_INS = "tests.sdk.adapters.verl.stand_ins"

# A GRPO command as verl's examples have it, and then what puts it on a CPU.
COMMAND = f"""
    algorithm.adv_estimator=grpo data.train_files=train.parquet data.val_files=held_out.parquet data.train_batch_size=4
    data.max_prompt_length=400 data.max_response_length=400 actor_rollout_ref.model.path=model
    actor_rollout_ref.actor.ppo_mini_batch_size=2 actor_rollout_ref.actor.use_dynamic_bsz=true
    actor_rollout_ref.rollout.name=vllm actor_rollout_ref.rollout.n=4 actor_rollout_ref.rollout.val_kwargs.n=4
    actor_rollout_ref.rollout.multi_turn.function_tool_path={HERE / "tools.py"}
    reward.custom_reward_function.path={HERE / "script.py"} reward.custom_reward_function.name=reward
    trainer.logger=[console] trainer.n_gpus_per_node=2 trainer.total_training_steps=1 trainer.val_before_train=false

    data.dataloader_num_workers=0 data.filter_overlong_prompts=false data.shuffle=false
    trainer.checkpoint_callback_class={STAND_INS}.StandIns
    +actor_rollout_ref.rollout.agent.agent_loop_manager_class={STAND_INS}.AgentLoops
"""


@dataclass
class VerlRun:
    folder: Path

    @property
    def error(self):
        return path.read_text() if (path := self.folder / "error.txt").exists() else ""

    @cached_property
    def updates(self):
        """The rows that verl gave its workers to train on, for each update."""
        assert not self.error, (self.folder / "output.txt").read_text()[-5000:]
        return [json.loads(line) for line in (self.folder / "updates.jsonl").read_text().splitlines()]

    @cached_property
    def _lines(self):
        (stream,) = self.folder.glob("runs/*/*.jsonl")
        return stream.read_text().splitlines()

    @property
    def opened(self):
        return Opened.model_validate_json(self._lines[0])

    def events(self, kind):
        return [event for line in self._lines[1:] if (event := Line.model_validate_json(line).body).type == kind]

    def groups(self, use="trained", step=1):
        return {one.group.task: one for one in self.events("group") if (one.use, one.step) == (use, step)}

    def curve(self, key):
        return [(one.step, one.values[key]) for one in self.events("measured") if key in one.values]


def run_verl(folder, commands, variables):
    """Each command's overrides are added to COMMAND. Processes that name the same folder share one set of runs."""
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            _run(folder, commands, variables)
    return {name: VerlRun(folder / name) for name in commands}


def _run(folder, commands, variables):
    tiny_model(folder / "model")
    _write_tasks(folder / "train.parquet", TASKS, "practice")
    _write_tasks(folder / "held_out.parquet", ["one reply", "hopeless"], "exam")
    _write_tasks(folder / "bad_task.parquet", TASKS, "practice", rankwise_task="{")
    whole = {name: f"{COMMAND} trainer.experiment_name={name} {added}".split() for name, added in commands.items()}
    (folder / "commands.json").write_text(json.dumps(whole))
    _install(folder / "sdk", "--no-build-isolation", ROOT / "sdk")  # verl finds the plug-in by its metadata.
    # As it starts, Ray reports usage and asks clouds' metadata addresses about the machine.
    isolated = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc"]
    (folder / "ray").mkdir()
    isolated += ["--bind", str(folder / "ray"), "/tmp/ray"]  # A longer path would not fit its sockets.
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "PYTHONPATH": os.pathsep.join(map(str, [folder / "sdk", _verl_folder(), ROOT])),
        "RAY_USAGE_STATS_ENABLED": "0",
        "HF_HUB_OFFLINE": "1",
        "HYDRA_FULL_ERROR": "1",
        "OMP_NUM_THREADS": "1",
    }
    with (folder / "output.txt").open("w") as output:
        program = [*isolated, "--die-with-parent", sys.executable, "-m", "tests.sdk.adapters.verl.launcher"]
        done = subprocess.run(program, env=environment | variables, cwd=folder, stdout=output, stderr=output)
    assert done.returncode == 0, (folder / "output.txt").read_text()[-5000:]


def _write_tasks(path, names, source, **extra):
    rows = [
        {
            "prompt": [{"role": "user", "content": f"Fix add, {name}."}],
            "agent_name": TASKS[name][0],
            "data_source": source,
            "reward_model": {"ground_truth": ""},
            "extra_info": {"index": index, "task_id": name, **extra},
        }
        for index, name in enumerate(names)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)


def _verl_folder():
    requirements = HERE / "requirements.txt"
    folder = TOOLS / f"verl-{hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]}"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "installed").exists():
            _install(folder, "--requirements", requirements)
            shutil.rmtree(folder / "tests")  # verl ships its own, which would hide ours.
            (folder / "installed").touch()
    return folder


def _install(folder, *arguments):
    install = [uv.find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", folder, *arguments], check=True)
