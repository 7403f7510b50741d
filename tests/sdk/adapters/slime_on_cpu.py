"""Runs slime's train.py in a real Ray, with stand-ins for what needs a GPU: sglang, Megatron and the model.

It is a program that takes slime's flags. Start it only without a network, since Ray calls out as it starts.
"""

import argparse
import json
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock

import ray
import torch

from tests.sdk.adapters.slime_batches import batch


class _GpuModules:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in ("megatron", "sglang", "sglang_router"):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(name=spec.name, __path__=[], __spec__=spec)

    def exec_module(self, module):
        """It has nothing to run."""


def stand_in():
    sys.meta_path.append(_GpuModules())


def rollout(args, rollout_id, data_source, evaluation=False):
    from slime.utils.types import Sample

    if not evaluation:
        return batch(Sample, args.branched)
    samples = [Sample(index=index, prompt="Add.", response="No.", reward=float(index == 0)) for index in range(4)]
    return {"held_out": {"rewards": [sample.reward for sample in samples], "samples": samples}}


class Learner:
    """A training actor without a model. slime's own function gives the advantages, which it adds to a file."""

    def __init__(self, args):
        from slime.ray.rollout import logging_utils  # Its own place differs by version.
        from slime.utils.misc import load_function

        self.args, self.tracking = args, logging_utils
        if args.custom_megatron_init_path:
            load_function(args.custom_megatron_init_path)(args)

    def train(self, rollout_id, boxes):
        from slime.backends.megatron_utils.loss import compute_advantages_and_returns

        data = ray.get(boxes[0].inner)
        data["log_probs"] = [torch.zeros(length) for length in data["response_lengths"]]
        compute_advantages_and_returns(self.args, data)
        advantages = [tokens.tolist() for _, tokens in sorted(zip(data["partition"], data["advantages"], strict=True))]
        with Path("trained.jsonl").open("a") as file:
            print(json.dumps({"advantages": advantages, "raw_reward": data["raw_reward"]}), file=file)
        metrics = {"train/entropy_loss": torch.tensor(0.5), "train/step": rollout_id}
        self.tracking.log(self.args, metrics, step_key="train/step")


def _training_models(args, placement, manager):
    checkpoint = Path(args.save, "latest_checkpointed_iteration.txt")
    checkpoint.parent.mkdir(exist_ok=True)
    if args.start_rollout_id is None:
        args.start_rollout_id = int(checkpoint.read_text()) + 1
    parallel = {"dp_size": 1, "cp_size": 1, "vpp_size": 1, "microbatch_group_size_per_vp_stage": 1}
    ray.get(manager.set_train_parallel_config.remote(parallel))
    learner, model = ray.remote(Learner).remote(args), MagicMock()
    model.async_train = learner.train.remote
    model.save_model = lambda rollout_id, force_sync: checkpoint.write_text(str(rollout_id))
    return model, None


def _megatron_parse_args(extra_args_provider, skip_hf_validate):
    return extra_args_provider(argparse.ArgumentParser()).parse_known_args()[0]


def _sglang_flags(parser):
    for name in ("--dp-size", "--pp-size", "--ep-size"):
        parser.add_argument(name, type=int, default=1)
    parser.add_argument("--api-key")


def main():
    stand_in()
    from sglang.srt.server_args import ServerArgs
    from slime.backends.megatron_utils import arguments

    ServerArgs.add_cli_args = _sglang_flags
    arguments.megatron_parse_args, arguments.validate_args = _megatron_parse_args, MagicMock()
    import train

    train.create_placement_groups = lambda args: {"rollout": (None, [], [])}
    train.create_training_models = _training_models
    args = train.parse_args(lambda parser: parser.add_argument("--branched", action="store_true") and parser)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(
        address="local",
        num_cpus=2,
        include_dashboard=False,
        object_store_memory=100_000_000,
        runtime_env={"worker_process_setup_hook": "tests.sdk.adapters.slime_on_cpu.stand_in"},
    )
    train.train(args)


if __name__ == "__main__":
    main()
