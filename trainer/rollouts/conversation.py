"""The policy's side of a rollout with the built-in agent. Its token ids only ever grow, so they are one segment."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rankwise.agent.loop import Utterance
from rankwise.agent.syntax import Syntax, fence
from rankwise.errors import SandboxError
from rankwise.records import Message, Task, Tokens, Turn
from rankwise.seeds import derive_seed
from trainer.config import AgentConfig
from trainer.rollouts.rendering import Chat
from trainer.sampling import Family, Request, Sampler

LISTED_FILES = 50


def prompt_for(task: Task, syntax: Syntax) -> tuple[Message, Message]:
    parts = [task.statement]
    if task.target and task.answer is None:
        code = task.files.get(task.target, "")
        parts.append(f"{task.target}:\n{fence(code)}" if code.strip() else f"Write it in {task.target}.")
    others = sorted((task.files.keys() & task.repository.keys()) - {task.target})
    if others[LISTED_FILES:]:  # The top of a large repository tells more than its first files.
        others = sorted({"".join(path.partition("/")[:2]) for path in others})
    if len(syntax.tools) > 1 and others:
        parts.append(f"Files: {', '.join(others[:LISTED_FILES])}{', and more' if others[LISTED_FILES:] else ''}")
    return Message(role="system", content=syntax.instructions), Message(role="user", content="\n".join(parts))


@dataclass
class Recorder:
    """Samples the turns of one rollout, and keeps their token ids in segments."""

    sampler: Sampler
    seed: int = 0
    family: Family = field(default_factory=Family)
    tokens: Tokens = field(default_factory=Tokens)
    is_closed: bool = False

    async def sample(self, prompt: tuple[int, ...], max_tokens: int, chat: Chat) -> tuple[int, ...]:
        if self.is_closed:
            raise SandboxError("This rollout has ended, and its key with it.")
        seed = derive_seed(self.seed, len(self.tokens.spans))
        sampled = await self.sampler.sample(Request(prompt, max_tokens, chat.stop_ids, seed, self.family))
        texts = [chat.decode([token]) for token in sampled.ids]
        self.tokens = self.tokens.with_turn(prompt, sampled.ids, sampled.logprobs, sampled.entropies, texts)
        return sampled.ids


class SampledConversation:
    def __init__(self, prompt: Sequence[Message], chat: Chat, limits: AgentConfig, recorder: Recorder) -> None:
        self.prompt = tuple(prompt)
        self.syntax = chat.syntax
        self.reminder = chat.syntax.reminder
        self.recorder = recorder
        self._chat = chat
        self._limits = limits
        self._ids = tuple(chat.opening(prompt))

    @property
    def context_tokens(self) -> int:
        return len(self._ids)

    async def reply(self, last: Turn | None) -> Utterance | None:
        prompt = (*self._ids, *(self._chat.after(last) if last else ()))
        room = min(self._limits.max_turn_tokens, self._limits.max_tokens - len(prompt))
        if room < 1:
            return None
        sampled = await self.recorder.sample(prompt, room, self._chat)
        self._ids = prompt + sampled
        return self._chat.read(prompt, sampled)
