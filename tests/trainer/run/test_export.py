"""An exported model is its checkpoint, without peft."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from rankwise.errors import ModelError
from tests.tiny import CHAT_TEMPLATE, tiny_model
from tests.workers.harness import rankwise
from trainer.config import RunConfig
from trainer.learning.checkpoints import State, save_checkpoint
from trainer.model.policy import load_policy
from trainer.records.progress import Progress
from trainer.run.jobs.export import export

IDS = torch.arange(5, 45)[None]
STORED = Path(__file__).parents[2] / "stored/0.1.0"


def checkpoint_in(folder, architecture="llama", weights="lora", change=0.05, **settings):
    model = {"name": tiny_model(folder / "base", architecture, **settings), "weights": weights, "precision": "float32"}
    config = RunConfig().changed(model=model | {"cpu_threads": 1}, tasks={"train": [str(folder / "mine.jsonl")]})
    policy = load_policy(config.model)
    trained = {name: weight for name, weight in policy.model.named_parameters() if weight.requires_grad}
    for weight in trained.values():
        weight.data += change * torch.randn_like(weight)
    state = State(config=config, progress=Progress(step=7, evaluated=0), last_event=0)
    saved = trained if policy.is_adapted else policy.model.state_dict()
    return save_checkpoint(folder / "run/checkpoints", state, lambda into: policy.save(into, saved))


def logits(folder, adapter=None):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return (PeftModel.from_pretrained(model, adapter) if adapter else model).eval()(IDS).logits.detach()


@pytest.mark.parametrize(
    ("architecture", "settings"), [("llama", {"tie_word_embeddings": True}), ("qwen3", {}), ("gpt2", {})]
)
def test_a_merged_adapter_gives_the_logits_that_peft_gives(tmp_path, architecture, settings):
    checkpoint = checkpoint_in(tmp_path, architecture, **settings)
    export(checkpoint, out := tmp_path / "out")
    expected, untrained = logits(tmp_path / "base", checkpoint), logits(tmp_path / "base")
    shutil.rmtree(tmp_path / "base")
    assert (logits(out) - expected).abs().max() < 1e-5
    assert (untrained - expected).abs().max() > 0.1
    assert not [*out.glob("adapter*"), *out.glob("optimizer*")]
    assert AutoTokenizer.from_pretrained(out).chat_template == CHAT_TEMPLATE


def test_full_weights_are_kept_exactly_and_no_file_names_a_path(tmp_path):
    export(checkpoint := checkpoint_in(tmp_path, weights="full"), out := tmp_path / "out")
    assert torch.equal(logits(out), logits(checkpoint))
    card = ModelCard.load(out / "README.md")
    assert (card.data.library_name, card.data.base_model) == ("transformers", None)
    assert "reinforcement learning: 7\n" in card.text
    assert "Task sets: mine.jsonl\n" in card.text
    assert not [file.name for file in out.iterdir() if str(tmp_path).encode() in file.read_bytes()]


def test_a_server_that_may_read_the_config_may_read_the_weights(tmp_path):
    export(checkpoint_in(tmp_path), out := tmp_path / "out")
    assert (out / "model.safetensors").stat().st_mode == (out / "config.json").stat().st_mode


def test_bfloat16_keeps_on_average_a_change_that_is_smaller_than_its_steps(tmp_path):
    checkpoint = checkpoint_in(tmp_path, change=2e-5)
    AutoModelForCausalLM.from_pretrained(tmp_path / "base").bfloat16().save_pretrained(tmp_path / "base")
    merged = {}
    for dtype in ("float32", "bfloat16"):
        export(checkpoint, tmp_path / dtype, dtype)
        merged[dtype] = AutoModelForCausalLM.from_pretrained(tmp_path / dtype)
    assert merged["bfloat16"].dtype == torch.bfloat16

    base, exact, rounded = (
        torch.cat([weight.flatten().float() for weight in model.parameters()])
        for model in (AutoModelForCausalLM.from_pretrained(tmp_path / "base"), *merged.values())
    )

    def share_kept(weights):
        return ((weights - base) @ (exact - base) / (exact - base).square().sum()).item()

    assert share_kept(rounded) == pytest.approx(1, abs=0.05)
    assert share_kept(exact.bfloat16().float()) < 0.7


def test_a_wrong_or_missing_base_is_named_and_nothing_is_written(tmp_path):
    checkpoint = checkpoint_in(tmp_path)
    with pytest.raises(ModelError, match="was not trained on the model"):
        export(checkpoint, tmp_path / "out", base=tiny_model(tmp_path / "other", hidden_size=32))
    shutil.rmtree(tmp_path / "base")
    with pytest.raises(ModelError, match="--base"):
        export(checkpoint, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_command_exports_a_run_of_the_first_release_and_overwrites_nothing(tmp_path):
    def run(path):
        return rankwise(tmp_path / "home", "export", path, "--out", out, "--base", STORED / "model", "--json")

    out = tmp_path / "new/model"
    assert "neither a checkpoint" in run(tmp_path).stderr
    done = run(STORED / "run")
    assert done.returncode == 0, done.stderr
    assert (logits(out) - logits(STORED / "model", json.loads(done.stdout)["checkpoint"])).abs().max() < 1e-4
    assert "not an empty folder" in run(STORED / "run").stderr
