"""From an agent that rewrites its history to the learner, on a real model in float32."""

import asyncio

from rankwise.records import Graded
from rankwise.settings import CreditConfig, PenaltiesConfig
from tests import scripted
from tests.learning import TEMPERATURE, config_for, learner_for
from tests.outside import system, user
from tests.tiny import SHARP, tiny_model
from trainer.credit import assign_credit
from trainer.learning.packing import examples_of
from trainer.model.policy import load_frozen
from trainer.rollouts.proxy import PolicyProxy
from trainer.rollouts.proxy.exchanges import ChatRequest
from trainer.rollouts.rendering import Chat
from trainer.sampling.local import LocalSampler


def test_the_learner_has_the_samplers_log_probabilities_for_a_rewritten_history(tmp_path):
    config = config_for(tiny_model(tmp_path, **SHARP), agent={"max_turn_tokens": 12, "max_tokens": 400})
    policy = load_frozen(config.model.name, config.model)
    chat = Chat(policy.tokenizer, policy.eos_ids, config.agent)
    proxy = PolicyProxy(chat, LocalSampler(policy, TEMPERATURE), config.agent)

    async def agent(key):
        async def ask(*messages, **fields):
            return (await proxy.complete(key, ChatRequest((system("Work."), *messages), **fields))).message

        first = await ask(user("Fix it."))
        await ask(user("Fix it."), first, user("A long output."))
        second = await ask(user("Fix it."), first, user("A long output."), stop=("e",))
        third = await ask(user("Fix it."), first, user("Elided."), second, user("More."))
        await asyncio.gather(ask(user("A part.")), ask(user("A part.")), ask(user("Summary."), third, user("On.")))

    async def play():
        with proxy.keys([1, 2]) as accounts:
            await asyncio.gather(*map(agent, accounts))
        return accounts.values()

    rollouts = [
        scripted.rollout(outcome, outcome, turns=account.turns, tokens=account.recorder.tokens)
        for outcome, account in zip(("passed", "failed"), asyncio.run(play()), strict=True)
    ]
    group = scripted.group_of(*rollouts)
    graded = Graded(group=group, verdict=None, credit=assign_credit(group, None, CreditConfig()))
    (examples,) = examples_of([graded], 0, PenaltiesConfig())

    assert [len(rollout.tokens.segments) for rollout in rollouts] == [6, 6]
    advantages = [advantage for example in examples for advantage in example.advantages]
    assert advantages == [0.5] * rollouts[0].length + [-0.5] * rollouts[1].length
    assert learner_for(config).update([examples], 0).sampler_gap < 1e-5
