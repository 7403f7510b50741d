import asyncio
import math
import random
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from rankwise.errors import TrainingError
from tests.tiny import ARCHITECTURES, SHARP, tiny_model
from trainer.config import ModelConfig
from trainer.model.policy import load_frozen
from trainer.model.stacks import stack_of
from trainer.model.trees import KeyValueCache, TokenTree, plan_span
from trainer.sampling import Family, Request
from trainer.sampling.local import LocalSampler
from trainer.sampling.streams import Stream, draw_tokens


def sampler_for(name, temperature=0.7, **settings):
    return LocalSampler(load_frozen(name, ModelConfig(precision="float32", cpu_threads=1, **settings)), temperature)


def sample(sampler, prompts, seeds, stop_ids=frozenset()):
    async def batch():
        family = Family()
        requests = (
            Request(tuple(prompt), 8, stop_ids, seed, family) for prompt, seed in zip(prompts, seeds, strict=True)
        )
        return await asyncio.gather(*map(sampler.sample, requests))

    return asyncio.run(batch())


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("llama"), **SHARP)


QUICK = {("llama", 192), ("qwen2, half sliding", 3), ("gpt2", 192)}


@pytest.mark.parametrize(
    ("kind", "block_nodes", "few_scores"),
    [
        pytest.param(kind, block_nodes, few_scores, marks=() if (kind, block_nodes) in QUICK else pytest.mark.slow)
        for kind, (_, _, shares) in ARCHITECTURES.items()
        for block_nodes, few_scores in [(192, 2**20), (3, 0)]
        if shares or block_nodes == 192  # The plain path has no blocks.
    ],
)
def test_log_probabilities_over_turns_equal_those_of_a_stock_forward_pass(
    tmp_path, monkeypatch, kind, block_nodes, few_scores
):
    architecture, settings, shares = ARCHITECTURES[kind]
    monkeypatch.setattr("trainer.model.tree_attention._FEW_SCORES", few_scores)
    monkeypatch.setattr("trainer.model.tree_attention._PRODUCT_DTYPE", torch.float32)
    monkeypatch.setattr("trainer.model.trees.BLOCK_NODES", block_nodes)
    name = tiny_model(tmp_path, architecture, **settings, **SHARP)
    GenerationConfig(do_sample=True, top_k=2, repetition_penalty=3.0).save_pretrained(name)
    policy = load_frozen(name, ModelConfig(precision="float32", cpu_threads=1))
    assert policy.shares_prefixes is shares
    sampler, stock = LocalSampler(policy, 0.7), AutoModelForCausalLM.from_pretrained(name)

    async def converse(ids, seed, family):
        for turn in range(3):
            completion = await sampler.sample(Request(ids, 3 + seed % 4, frozenset(), seed % 3 + turn, family))
            everything = (stock(torch.tensor([ids + completion.ids])).logits[0, len(ids) - 1 : -1] / 0.7).log_softmax(
                -1
            )
            expected = everything[range(len(completion.ids)), list(completion.ids)]
            assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
            assert completion.entropies == pytest.approx((-everything.exp() * everything).sum(-1).tolist(), abs=1e-4)
            ids += (*completion.ids, 9, 8, 7)

    async def two_groups():
        groups = [((5, 6, 7, 8, 9, 10), Family()), ((5, 6, 20), Family())]
        await asyncio.gather(*(converse(prompt, seed, family) for prompt, family in groups for seed in range(5)))

    asyncio.run(two_groups())


@pytest.mark.parametrize("few_scores", [2**20, 0])
@pytest.mark.parametrize("seed", range(3))
def test_stacking_the_blocks_of_unlike_families_changes_no_turn(tmp_path, monkeypatch, seed, few_scores):
    monkeypatch.setattr("trainer.model.tree_attention._FEW_SCORES", few_scores)
    monkeypatch.setattr("trainer.model.tree_attention._PRODUCT_DTYPE", torch.float32)
    architecture, settings, _ = ARCHITECTURES["qwen2, half sliding"]
    name = tiny_model(tmp_path, architecture, **settings, **SHARP)

    async def turns(spare_work):
        monkeypatch.setattr("trainer.model.stacks._SPARE_WORK", spare_work)
        sampler, draw = sampler_for(name), random.Random(seed)
        groups = [(tuple(draw.choices(range(5, 99), k=draw.randint(1, 40))), Family()) for _ in range(4)]
        requests = [
            Request(prompt, draw.randint(1, 12), frozenset(), number, family)
            for prompt, family in groups
            for number in range(draw.randint(1, 7))
        ]
        return await asyncio.gather(*map(sampler.sample, requests))

    for stacked, apart in zip(asyncio.run(turns(math.inf)), asyncio.run(turns(0)), strict=True):
        assert stacked.ids == apart.ids
        assert stacked.logprobs == pytest.approx(apart.logprobs, abs=1e-4)


@pytest.mark.parametrize(
    ("lengths", "is_stacked"),
    [((300, 500, 200), True), ((300,), False), ((100, 100, 16_000), False), ((40_000, 40_000), False)],
    ids=["short", "alone", "unlike", "long"],
)
def test_blocks_are_stacked_only_where_copying_and_padding_cost_little(llama, lengths, is_stacked):
    spans = []
    for length in lengths:
        tree = TokenTree()
        paths = [tree.extend([], [5] * length + [token]) for token in range(8)]
        spans.append(plan_span(tree, paths, torch.device("cpu"), KeyValueCache(), held=length))
    model = load_frozen(llama, ModelConfig(precision="float32", cpu_threads=1)).model
    assert (stack_of(spans, model) is not None) is is_stacked


def test_layers_that_are_packed_together_each_take_their_own_weight_and_bias(tmp_path):
    name = tiny_model(tmp_path, attention_bias=True, mlp_bias=True)
    sampler, stock = sampler_for(name, 1.0), AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    for weight in stock.parameters():
        weight.normal_(std=0.3)
    asyncio.run(sampler.load(SimpleNamespace(changed_weights=lambda: reversed(list(stock.named_parameters())))))
    (turn,) = sample(sampler, [[5, 6]], [1])
    everything = stock(torch.tensor([(5, 6, *turn.ids)])).logits[0, 1:-1].log_softmax(-1)
    assert turn.logprobs == pytest.approx(everything[range(8), list(turn.ids)].tolist(), abs=1e-4)


def test_one_seed_repeats_whatever_the_batch_and_two_differ(llama):
    first, second = sample(sampler_for(llama), [[5, 6]] * 2, [1, 2])
    (alone,) = sample(sampler_for(llama), [[5, 6]], [2])
    assert alone.ids == second.ids != first.ids


def test_trees_sample_the_same_tokens_as_the_plain_path(llama):
    prompts, stop_ids = [[5, 6, 7], [5, 6, 7], [5, 6], [9] * 12], frozenset(range(0, 400, 5))
    fast, plain = (sample(sampler_for(llama, share_prefixes=on), prompts, range(4), stop_ids) for on in (True, False))
    assert [completion.ids for completion in fast] == [completion.ids for completion in plain]
    assert len({len(completion.ids) for completion in fast}) > 1
    assert all(token not in stop_ids for completion in fast for token in completion.ids[:-1])


def test_tokens_are_drawn_in_proportion_and_impossible_ones_never():
    streams = [Stream(Request((), 1, frozenset(), seed, Family())) for seed in range(4000)]
    draw_tokens(streams, torch.tensor([[0, 0.25, *[0] * 600, 0.75, 0]]).log(), [0] * len(streams), temperature=1)
    drawn = [stream.ids[0] for stream in streams]
    assert set(drawn) == {1, 602}
    assert drawn.count(602) / len(drawn) == pytest.approx(0.75, abs=0.03)


def test_a_diverged_model_is_an_error_for_every_request(llama):
    policy = load_frozen(llama, ModelConfig(precision="float32", cpu_threads=1))
    policy.model.lm_head.weight.data.fill_(torch.nan)
    with pytest.raises(TrainingError, match="diverged"):
        sample(LocalSampler(policy, 1.0), [[5], [6]], [1, 2])
