import json
from pathlib import Path

import pytest

from tests.learning import config_for, learner_for
from tests.tiny import ARCHITECTURES, tiny_model
from trainer.config import RunConfig
from trainer.files.configs import presets
from trainer.run.memory import ModelShape, estimate

# From the models' config.json files.
QWEN3 = {"vocab_size": 151936, "num_key_value_heads": 8, "head_dim": 128}
SHAPES = {
    "Qwen/Qwen3-1.7B": ModelShape(
        **QWEN3,
        hidden_size=2048,
        intermediate_size=6144,
        num_hidden_layers=28,
        num_attention_heads=16,
        tie_word_embeddings=True,
    ),
    "Qwen/Qwen3-8B": ModelShape(
        **QWEN3, hidden_size=4096, intermediate_size=12288, num_hidden_layers=36, num_attention_heads=32
    ),
}


@pytest.mark.parametrize("kind", ["llama", "qwen3, tied", "qwen3_moe"])
def test_parameters_are_counted_from_the_config_alone(tmp_path, kind):
    name = tiny_model(tmp_path, ARCHITECTURES[kind][0], **ARCHITECTURES[kind][1])
    shape = ModelShape.model_validate(json.loads(Path(name, "config.json").read_text()))
    weights = list(learner_for(config_for(name, model={"weights": "lora"})).policy.model.parameters())
    assert shape.adapter_parameters(16) == sum(weight.numel() for weight in weights if weight.requires_grad)
    assert shape.parameters == pytest.approx(sum(one.numel() for one in weights if not one.requires_grad), rel=0.02)


def test_fsdp2_divides_the_weights_and_checkpointing_the_activations():
    plain, shape = RunConfig().changed(model={"weights": "full"}), SHAPES["Qwen/Qwen3-8B"]
    lean = plain.changed(parallel={"processes": 4, "strategy": "fsdp2"}, update={"activation_checkpointing": True})
    assert 1 / 5 < estimate(lean, shape).weights / estimate(plain, shape).weights < 1 / 3
    assert estimate(lean, shape).activations < estimate(plain, shape).activations / 10


@pytest.mark.parametrize(("preset", "gpu"), [("gpu-24gb", 22.5), ("gpu-80gb", 79), ("node-8-gpus", 79)])
def test_each_preset_fits_its_gpus_by_the_estimate(preset, gpu):
    _, config = presets()[preset]
    needed, vllm = estimate(config, SHAPES[config.model.name]), config.vllm
    assert needed.learner < gpu * (1 if vllm.gpus else 1 - vllm.shared_gpu_share)
    assert needed.sampler_weights < gpu * (vllm.own_gpu_share if vllm.gpus else vllm.shared_gpu_share) / 2
