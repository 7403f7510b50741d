"""In place of what needs a GPU: the model's workers and its inference servers. verl imports it as a callback.

The agent loops and the reward loop are verl's own, but they run in the trainer's process, which saves starting theirs.
"""

import asyncio
import json
import os
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
import transfer_queue as tq
from tensordict import TensorDict
from verl import DataProto
from verl.experimental.agent_loop import AgentLoopOutput
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, register
from verl.experimental.reward_loop import RewardLoopWorker
from verl.trainer.ppo.checkpoint_callback import CheckpointCallback
from verl.trainer.ppo.v1 import AgentLoopWorkerTQ, trainer_base, trainer_separate_async
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.rollout.replica import TokenOutput

from tests.sdk.adapters.verl.script import CALL, TASKS, reward

LOOP = asyncio.new_event_loop()
VERSIONS = {"min_global_steps": 0, "max_global_steps": 0}


class StandIns(CheckpointCallback):
    def __init__(self, config):
        asyncio.set_event_loop(LOOP)
        tq.close = lambda: None  # The next command uses the same queue.
        Path(config.updates).with_name("token_length.txt").write_text(str(len(os.environ.get("RANKWISE_TOKEN", ""))))
        tokenizer = omega_conf_to_dataclass(config.actor_rollout_ref.model).tokenizer
        servers, pools, weights = MagicMock(), MagicMock(), MagicMock()
        servers.create().get_client.return_value = Model(tokenizer)
        pools().get_n_gpus.return_value = 2
        weights().update_weights.return_value = {}
        trainer_base.ResourcePoolManager, trainer_base.create_colocated_worker_cls = pools, MagicMock()
        pools().resource_pool_dict = {"all": pools().get_resource_pool()}
        trainer_base.RayWorkerGroup = lambda **_: Workers(config, tokenizer)
        trainer_base.RewardLoopManager = lambda **_: Rewards(config, tokenizer)
        trainer_separate_async.ray = MagicMock()  # It only waits for the servers' load balancer.
        for module in (trainer_base, trainer_separate_async):
            module.LLMServerManager, module.CheckpointEngineManager = servers, weights


class Model:
    def __init__(self, tokenizer):
        self.tokenizer, self.asked = tokenizer, Counter()

    async def generate(self, prompt_ids, **_):
        prompt = self.tokenizer.decode(prompt_ids)
        loop, replies = next(task for name, task in TASKS.items() if name in prompt)
        is_first_call = loop == "tool_agent" and "The output of" not in prompt
        text = CALL if is_first_call else replies[self.asked[prompt] % len(replies)]
        self.asked[prompt] += 1
        tokens = [*self.tokenizer.encode(text), self.tokenizer.eos_token_id]
        return TokenOutput(token_ids=tokens, log_probs=[-1.0] * len(tokens), extra_fields=dict(VERSIONS))


@register("two_rows")
class TwoRows(AgentLoopBase):
    async def run(self, sampling_params, raw_prompt, session_id, **_):
        if session_id == 3:
            return []
        encode = self.tokenizer.encode
        prompt, plan = await self.ct_build_initial_tokens(list(raw_prompt)), encode("I plan.")
        later = prompt + plan + encode("Go on.")
        answer = await self.server_manager.generate(later)
        return [
            AgentLoopOutput(
                prompt_ids=asked,
                response_ids=said,
                response_mask=[1] * len(said),
                response_logprobs=[-1.0] * len(said),
                num_turns=2,
                metrics={},
                extra_fields=dict(VERSIONS),
            )
            for asked, said in [(prompt, plan), (later, answer.token_ids)]
        ]


class AgentLoops:
    @classmethod
    def create(cls, config, llm_client, teacher_client, reward_loop_worker_handles):
        loops = cls()
        loops.worker = AgentLoopWorkerTQ.__ray_actor_class__(config, llm_client, None, reward_loop_worker_handles)
        return loops

    def generate_sequences(self, prompts):
        LOOP.run_until_complete(self.worker.generate_sequences(prompts))
        LOOP.run_until_complete(asyncio.gather(*self.worker.background_tasks))


class Rewards:
    def __init__(self, config, tokenizer):
        self.tokenizer = tokenizer
        handle = SimpleNamespace(compute_score=SimpleNamespace(remote=RewardLoopWorker(config).compute_score))
        self.reward_loop_worker_handles = None if config.reward.reward_model.enable else [handle]

    def compute_rm_score(self, data):
        """A colocated reward model."""
        responses = data.batch["responses"]
        scores = torch.zeros(responses.shape)
        texts = self.tokenizer.batch_decode(responses, skip_special_tokens=True)
        scores[:, 0] = torch.tensor([reward(text)["score"] for text in texts])
        return DataProto.from_dict({"rm_scores": scores})


class Workers:
    """Two data-parallel ranks. What they are to train on goes to a file."""

    def __init__(self, config, tokenizer):
        self.config, self.tokenizer, self._dispatch_info = config, tokenizer, {"actor": [0, 1]}

    def __getattr__(self, name):
        return MagicMock()

    def spawn(self, prefix_set):
        return dict.fromkeys(prefix_set, self)

    def compute_log_prob(self, batch, value=-1.0):
        tokens = tq.kv_batch_get(batch.keys, batch.partition_id, ["input_ids"])["input_ids"]
        values = torch.nested.as_nested_tensor([torch.full(one.shape, value) for one in tokens], layout=torch.jagged)
        fields = TensorDict({"log_probs": values, "entropy": -values}, batch_size=len(batch))
        return tq.kv_batch_put(batch.keys, batch.partition_id, fields)

    def compute_ref_log_prob(self, batch):
        return self.compute_log_prob(batch, -2.0)

    def update_actor(self, batch):
        if self.config.get("out_of_memory"):
            raise MemoryError("CUDA is out of memory.")
        data = tq.kv_batch_get(batch.keys, batch.partition_id)
        rows = [
            {
                "key": key,
                "is_padding": tag.get("is_padding", False),
                "task": data["extra_info"][place]["task_id"],
                "text": self.tokenizer.decode(data["responses"][place], skip_special_tokens=True),
                "mask": data["response_mask"][place].tolist(),
                "advantages": data["advantages"][place].tolist(),
            }
            for place, (key, tag) in enumerate(zip(batch.keys, batch.tags, strict=True))
        ]
        with Path(self.config.updates).open("a") as file:
            file.write(json.dumps(rows) + "\n")
        return {"metrics": {"mfu": [0.0], "pg_loss": [0.25]}}
