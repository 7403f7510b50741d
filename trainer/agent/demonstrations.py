"""Replays demonstrations through the real agent, so that the warm start sees exactly what a rollout would."""

from collections.abc import Sequence
from contextlib import suppress

from trainer.agent.conversation import SampledConversation, prompt_for
from trainer.agent.environment import Environment
from trainer.agent.rollouts import Agent
from trainer.agent.tools import ANSWER, MULTI_TURN_TOOLS, Toolbox
from trainer.records import Demonstration, Reply, Task, ToolCall
from trainer.sampling import Completion, Family, Request


class _OutOfRepliesError(Exception):
    """The demonstration ends without a submit."""


class _Playback:
    """A sampler that gives prepared turns."""

    def __init__(self, turns: Sequence[list[int]]) -> None:
        self._turns = list(turns)

    async def sample(self, request: Request) -> Completion:
        if not self._turns:
            raise _OutOfRepliesError
        return Completion(tuple(self._turns.pop(0)[: request.max_tokens]), logprobs=(), entropies=())


async def replay(agent: Agent, task: Task, demonstration: Demonstration) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The transcript's ids, and the positions to train on. The run's limits cut it where they would cut a rollout."""
    environment, chat = agent.environment(task), agent.chat
    if agent.config.agent.mode == "single_turn":
        replies = await _as_one_answer(demonstration.replies, environment, agent)
    else:
        replies = [part for reply in demonstration.replies for part in _one_call_each(reply)]

    playback = _Playback([chat.demonstrated(reply) for reply in replies])
    conversation = SampledConversation(prompt_for(task, chat.syntax), chat, playback, agent.config.agent, 0, Family())
    with suppress(_OutOfRepliesError):
        await agent.work(conversation, environment)
    turns = zip(replies, conversation.tokens.spans, strict=False)
    return conversation.tokens.ids, tuple(position for reply, span in turns if reply.train for position in range(*span))


def _one_call_each(reply: Reply) -> list[Reply]:
    """The plain-text syntax, and some chat templates, take one call a turn."""
    later = [Reply(calls=(call,), train=reply.train) for call in reply.calls[1:]]
    return [reply.model_copy(update={"calls": reply.calls[:1]}), *later]


async def _as_one_answer(replies: Sequence[Reply], environment: Environment, agent: Agent) -> list[Reply]:
    """For single-turn runs, a demonstration that uses tools becomes the file that it ends with."""
    calls = [call for reply in replies for call in reply.calls]
    if not calls:
        return [replies[-1]]
    with environment.workspace() as workspace:
        toolbox = Toolbox(MULTI_TURN_TOOLS, environment, workspace, agent.config)
        for call in calls:
            await toolbox.use(call, agent.config.agent.max_seconds)
        content = workspace.files().get(environment.task.target or "", "")
    return [Reply(calls=(ToolCall(name=ANSWER.name, arguments={"content": content}),))]
