"""Replays demonstrations through the real harness, so that the warm start sees exactly what a rollout would."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankwise.agent.loop import Episode
from rankwise.agent.tools import ANSWER, tools_for
from rankwise.records import Demonstration, Reply, Tokens, ToolCall
from trainer.config import AgentConfig
from trainer.rollouts.conversation import Recorder, SampledConversation, prompt_for
from trainer.rollouts.harnesses.builtin import Toolbox, work_on
from trainer.rollouts.rendering import Chat
from trainer.sampling import Completion, Request
from trainer.verification.prepared import PreparedTask


@dataclass(frozen=True)
class Replay:
    ids: tuple[int, ...]
    trained: tuple[int, ...]  # The positions of the turns to learn.
    fault: str  # Why it must not be learned. Empty when it may.


class Playback:
    """A sampler that gives prepared turns."""

    def __init__(self, turns: Sequence[list[int]]) -> None:
        self._turns = list(turns)

    async def sample(self, request: Request) -> Completion:
        return Completion(tuple(self._turns.pop(0)[: request.max_tokens]), logprobs=(), entropies=())


async def replay(demonstration: Demonstration, prepared: PreparedTask, chat: Chat, limits: AgentConfig) -> Replay:
    """The run's limits cut a demonstration where they would cut a rollout."""
    chat = chat.for_task(prepared.task)
    if chat.syntax.final_tool is ANSWER:
        replies = await _as_one_answer(demonstration.replies, prepared, limits)
    else:
        replies = [part for reply in demonstration.replies for part in one_call_each(reply)]

    playback = Playback([chat.demonstrated(reply) for reply in replies])
    limits = limits.model_copy(update={"max_turns": min(limits.max_turns, len(replies))})
    conversation = SampledConversation(prompt_for(prepared.task, chat.syntax), chat, limits, Recorder(playback))
    episode, _ = await work_on(prepared, conversation, limits)
    return replay_of(replies, episode, conversation.recorder.tokens)


def replay_of(replies: Sequence[Reply], episode: Episode, tokens: Tokens) -> Replay:
    """`tokens` has one segment, because a replayed conversation only grows."""
    played = zip(replies, episode.turns, tokens.spans, strict=False)
    taught = [(turn, span) for reply, turn, span in played if reply.train]
    faults = [
        f"{result.call.name} failed. {result.output}" for turn, _ in taught for result in turn.results if not result.ok
    ]
    if not taught:
        faults.append("no turn to train on fits within the agent's limits.")
    trained = tuple(position for _, span in taught for position in range(*span))
    return Replay(tokens.ids, trained, faults[0] if faults else "")


def one_call_each(reply: Reply) -> list[Reply]:
    """The plain-text syntax, and some chat templates, take one call a turn."""
    later = [Reply(calls=(call,), train=reply.train) for call in reply.calls[1:]]
    return [reply.model_copy(update={"calls": reply.calls[:1]}), *later]


async def _as_one_answer(replies: Sequence[Reply], prepared: PreparedTask, limits: AgentConfig) -> list[Reply]:
    """For single-turn runs, a demonstration that uses tools becomes the file that it ends with."""
    calls = [call for reply in replies for call in reply.calls]
    if not calls:
        return [replies[-1]]
    async with prepared.session() as session:
        toolbox = Toolbox(tools_for(prepared.task), prepared, session, limits.max_output_chars)
        for call in calls:
            await toolbox.use(call, limits.max_seconds)
        content = (await session.files()).get(prepared.task.target or "", "")
    return [Reply(calls=(ToolCall(name=ANSWER.name, arguments={"content": content}),))]
