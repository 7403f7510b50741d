"""Rollouts that fork, from the recording of their turns to the learner's gradient."""

import asyncio
import random
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM

from rankwise.records import Graded, Tokens, Turn
from rankwise.settings import CreditConfig, PenaltiesConfig
from tests import scripted
from tests.learning import TEMPERATURE, config_for, gradient_of_update, gradients_of, learner_for, stock_logprobs
from tests.tiny import SHARP, tiny_model
from tests.tokens import tokens_of
from trainer.credit import assign_credit
from trainer.learning.packing import examples_of
from trainer.model.policy import load_frozen
from trainer.rollouts.conversation import Recorder
from trainer.sampling import Completion, Family, Request
from trainer.sampling.local import LocalSampler


def next_prompt(rng, turns):
    """From the turns so far. With only three tokens, sequences often start alike by chance."""
    noise = tuple(rng.choices([5, 6, 7], k=rng.randint(0, 3)))
    if not turns:
        return (5, *noise)
    prompt, sampled, _ = rng.choice(turns)
    goes_on, retries, compacts = prompt + sampled + noise, prompt, prompt[:1] + noise + sampled
    return rng.choice([goes_on, goes_on, retries, compacts, (6, *noise)])


def recorded(*turns):
    recorder, chat = Recorder(sampler=None), SimpleNamespace(token_text=str)
    for prompt, sampled, logprobs in turns:
        recorder.record(tuple(prompt), Completion(tuple(sampled), tuple(logprobs), ()), chat)
    return recorder.tokens.model_copy(update={"texts": ()})


def graded(*records):
    """A group whose first rollout passes. A turn's advantage is its rollout's, times the turn's number."""
    rollouts = [
        scripted.rollout(
            str(number),
            "failed" if number else "passed",
            tokens=tokens,
            turns=[Turn(text="", tokens=end - start) for start, end in tokens.spans],
        )
        for number, tokens in enumerate(records)
    ]
    group = scripted.group_of(*rollouts)
    credit = assign_credit(group, None, CreditConfig())
    for rollout in rollouts:
        share = credit.shares[rollout.id]
        by_turn = tuple(share.advantage * number for number in range(1, len(rollout.turns) + 1))
        credit.shares[rollout.id] = share.model_copy(update={"turn_advantages": by_turn})
    return Graded(group=group, verdict=None, credit=credit)


def test_a_turn_extends_the_longest_segment_that_it_starts_with_or_else_forks():
    turns = [([1], [2]), ([1], [2, 3]), ([8], [9]), ([1, 2, 3, 4], [5]), ([1, 2, 6], [7])]
    tokens = recorded(*((prompt, sampled, [0] * len(sampled)) for prompt, sampled in turns))
    assert [tokens.ids[start:end] for start, end in tokens.segments] == [(1, 2, 6, 7), (1, 2, 3, 4, 5), (8, 9)]
    assert [tokens.ids[start:end] for start, end in tokens.spans] == [(2,), (2, 3), (9,), (5,), (7,)]


def test_a_record_from_before_forks_is_one_segment_and_a_growing_conversation_is_recorded_alike():
    stored = '{"ids": [1, 2, 3, 4], "spans": [[1, 2], [3, 4]], "logprobs": [-1, -2], "entropies": []}'
    tokens = Tokens.model_validate_json(stored)
    assert tokens == recorded(([1], [2], [-1]), ([1, 2, 3], [4], [-2]))
    assert tokens.segments == [(0, 4)]


def test_each_sampled_token_is_trained_once_in_its_own_context_with_its_turns_advantage():
    for seed in range(300):
        rng, turns, expected = random.Random(seed), [], []
        for number in range(1, rng.randint(2, 12)):
            prompt, sampled = next_prompt(rng, turns), tuple(rng.choices([5, 6, 7], k=rng.randint(1, 3)))
            logprobs = [-rng.random() for _ in sampled]
            turns.append((prompt, sampled, logprobs))
            expected += [(prompt + sampled[: n + 1], logprob, number / 2) for n, logprob in enumerate(logprobs)]

        tokens = recorded(*turns)
        assert tokens == tokens_of(*turns), seed
        (examples,) = examples_of([graded(tokens, Tokens())], 0, PenaltiesConfig())
        trained = [
            (example.ids[: position + 1], logprob, advantage)
            for example in examples
            for position, logprob, advantage in zip(
                example.trained, example.sampler_logprobs, example.advantages, strict=True
            )
        ]
        assert sorted(trained) == sorted(expected), seed
        assert len(examples) == len(tokens.segments), seed
        assert [tokens.ids[start:end] for start, end in tokens.spans] == [sampled for _, sampled, _ in turns], seed


@pytest.mark.parametrize("aggregation", ["token_mean", "prompt_mean"])
def test_forked_rollouts_have_the_samplers_log_probabilities_and_the_gradient_of_their_turns(tmp_path, aggregation):
    config = config_for(tiny_model(tmp_path, **SHARP), update={"aggregation": aggregation})
    sampler = LocalSampler(load_frozen(config.model.name, config.model), TEMPERATURE)
    stock, family = AutoModelForCausalLM.from_pretrained(config.model.name), Family()

    async def play(seed, advantage):
        """Also gives each token's loss, from the stock model on one turn at a time."""
        rng, turns, losses = random.Random(seed), [], []
        for number in range(1, 5 + seed):
            prompt = next_prompt(rng, turns)
            said = await sampler.sample(Request(prompt, rng.randint(1, 4), frozenset(), rng.randrange(99), family))
            turns.append((prompt, said.ids, said.logprobs))
            ids = prompt + said.ids
            losses.append(-advantage * number * stock_logprobs(stock, ids, range(len(prompt), len(ids))))
        tokens = recorded(*turns)
        assert tokens.forks
        return tokens, torch.cat(losses)

    pairs = [(asyncio.run(play(seed, 0.5)), asyncio.run(play(seed + 1, -0.5))) for seed in (1, 3)]
    groups = examples_of([graded(first[0], second[0]) for first, second in pairs], 0, PenaltiesConfig())
    losses = [torch.cat([first[1], second[1]]) for first, second in pairs]
    loss = torch.cat(losses).mean() if aggregation == "token_mean" else sum(one.mean() for one in losses) / 2
    loss.backward()

    assert learner_for(config).update(groups, 0).sampler_gap < 1e-5
    torch.testing.assert_close(gradient_of_update(learner_for(config), groups), gradients_of(stock), atol=1e-4, rtol=0)
