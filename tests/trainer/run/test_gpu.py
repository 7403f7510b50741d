"""The CUDA paths, against the CPU's. Each takes a process of its own, since accelerate chooses a device once."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
import torch

from tests.learning import update_in_blocks
from tests.runs import curve, launch
from tests.tiny import ARCHITECTURES, tiny_model, tiny_run
from workers.vllm_servers import PYTHON_VARIABLE, vllm_python

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.mark.parametrize("block_nodes", [4, 192])
@pytest.mark.parametrize("kind", ["llama", "qwen2, half sliding", "qwen3_moe", "gpt2"])
def test_the_gradient_on_a_gpu_is_the_cpus(tmp_path, kind, block_nodes):
    name = tiny_model(tmp_path, ARCHITECTURES[kind][0], **ARCHITECTURES[kind][1])
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        on_gpu, on_cpu = pool.map(update_in_blocks, [name] * 2, ["cuda", "cpu"], [block_nodes] * 2)
    torch.testing.assert_close(
        *({k: torch.tensor(v) for k, v in one.items()} for one in (on_gpu, on_cpu)), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("weights", ["lora", "full"])
@pytest.mark.parametrize("sampler", ["local", "vllm"])
def test_a_run_trains_in_bfloat16(tmp_path, monkeypatch, sampler, weights):
    monkeypatch.setenv(PYTHON_VARIABLE, os.environ.get("RANKWISE_TEST_VLLM_PYTHON", ""))
    if sampler == "vllm" and not vllm_python():
        pytest.skip("needs vLLM")
    config = tiny_run(tmp_path, deterministic=False, sampling={"sampler": sampler, "max_staleness": 1})
    warm = tiny_model(tmp_path / "wide", hidden_size=128, head_dim=64)
    assert launch(config.changed(model={"name": warm}, steps=1), tmp_path / "warm").status == "finished"
    model = {"name": str(tmp_path / "warm" / "final"), "weights": weights, "device": "cuda", "precision": "bfloat16"}
    assert launch(config.changed(model=model, warm_start={"steps": 0}), tmp_path / "run").status == "finished"
    assert max(curve(tmp_path / "run", "policy/sampler_gap").values()) < 0.1
