import asyncio
import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from tests.tiny import tiny_model
from trainer.config import ModelConfig, UpdateConfig
from trainer.learning.learner import Learner
from trainer.learning.loss import policy_losses
from trainer.learning.packing import Row, pack
from trainer.policy import load_policy
from trainer.sampling import Family, Request
from trainer.sampling.local import LocalSampler

TEMPERATURE = 0.7
NO_MASK = {"positive_ratio_min": 0, "negative_ratio_min": 0, "positive_ratio_max": 1e9, "negative_ratio_max": 1e9}


def some_rows():
    """Two groups, with shared prompts, shared turns, tool output between turns, and one rollout twice."""
    rng = random.Random(0)
    rows = []
    for prompt in ((5, 6, 7, 8), (5, 6, 9, 9)):
        for _ in range(4):
            ids = (*prompt, *(rng.choice([10, 11]) for _ in range(rng.randint(6, 12))))
            trained = (4, 5, 6, *range(9, len(ids)))
            rows.append(Row(ids, trained, tuple(-rng.uniform(5, 7) for _ in trained), rng.uniform(-1, 1)))
    return [*rows, rows[0]]


def gradient_of_update(name, rows, share_prefixes=True, **settings):
    policy = load_policy(ModelConfig(name=name, weights="full", precision="float32", share_prefixes=share_prefixes))
    learner = Learner(policy, UpdateConfig(max_grad_norm=1e9, **NO_MASK, **settings), TEMPERATURE)
    gradients = {}
    for key, weight in policy.model.named_parameters():
        weight.register_post_accumulate_grad_hook(lambda w, key=key: gradients.update({key: w.grad.clone()}))
    learner.update(rows, 1e-3)
    return gradients


def gradient_by_the_formula(name, rows):
    model = AutoModelForCausalLM.from_pretrained(name)
    terms = []
    for row in rows:
        logprobs = (model(torch.tensor([row.ids])).logits[0] / TEMPERATURE).log_softmax(-1)
        for position, sampled in zip(row.trained, row.sampler_logprobs, strict=True):
            logprob = logprobs[position - 1, row.ids[position]]
            terms.append(-math.exp(logprob.item() - sampled) * row.advantage * logprob)
    torch.stack(terms).mean().backward()
    return {key: weight.grad for key, weight in model.named_parameters()}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("llama"))


@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen2", "qwen3", "gpt2"])
def test_the_gradient_is_the_formulas(tmp_path, architecture):
    name = tiny_model(tmp_path, architecture, sliding_window=None)
    torch.testing.assert_close(gradient_of_update(name, some_rows()), gradient_by_the_formula(name, some_rows()))


@pytest.mark.parametrize("split", [{"micro_batch_tokens": 1}, {"micro_batch_tokens": 24}, {"share_prefixes": False}])
def test_the_gradient_is_the_same_for_any_micro_batch_split(llama, split):
    torch.testing.assert_close(gradient_of_update(llama, some_rows(), **split), gradient_of_update(llama, some_rows()))


def test_long_spans_take_the_fused_kernel_to_the_same_gradient(llama, monkeypatch):
    monkeypatch.setattr("trainer.tree_attention._SHORT_SPAN", 0)
    torch.testing.assert_close(gradient_of_update(llama, some_rows()), gradient_by_the_formula(llama, some_rows()))


def test_a_fully_masked_row_changes_nothing(llama):
    with_masked = [*some_rows(), Row((5, 6, 7, 30, 31), trained=(), advantage=1.0)]
    torch.testing.assert_close(gradient_of_update(llama, with_masked), gradient_of_update(llama, some_rows()))


def test_sampler_and_learner_agree_before_an_update_which_then_follows_the_advantages(llama):
    policy = load_policy(ModelConfig(name=llama, precision="float32"))
    learner = Learner(policy, UpdateConfig(learning_rate=1e-3), TEMPERATURE)
    completion = asyncio.run(LocalSampler(policy, TEMPERATURE).sample(Request((5, 6), 8, frozenset(), 0, Family())))
    row = Row((5, 6, *completion.ids), tuple(range(2, 10)), completion.logprobs, advantage=1.0)
    surprise = learner.imitate([row], learning_rate=0)
    learner.forget_moments()

    assert learner.update([row], 1e-3).sampler_gap < 1e-5
    assert learner.imitate([row], learning_rate=0) < surprise


def test_tokens_are_dropped_by_the_bounds_of_their_advantages_sign():
    ratios = torch.tensor([0.1, 0.3, 4.0, 6.0, 0.3, 4.0, math.inf])
    advantages = torch.tensor([1.0, 1, 1, 1, -1, -1, -1])
    config = UpdateConfig(negative_ratio_min=0.5)
    result = policy_losses(-torch.ones(7), -1 - ratios.log(), advantages, config)
    assert result.losses.tolist() == pytest.approx([0, 0.3, 4, 0, 0, -4, 0])


@given(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=9), max_size=12), st.integers(0, 20))
def test_packing_keeps_every_row_whole_and_within_the_budget(sequences, budget):
    rows = [Row(tuple(ids), (len(ids) - 1,)) for ids in sequences]
    batches = pack(rows, budget)
    assert sorted(row.ids for batch in batches for row in batch.rows) == sorted(row.ids for row in rows)
    for batch in batches:
        assert len(batch.tree) <= budget or len(batch.rows) == 1
        for row, path in zip(batch.rows, batch.paths, strict=True):
            assert tuple(batch.tree.tokens[node] for node in path) == row.ids[:-1]
