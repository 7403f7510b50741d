"""A grader's model that the trainer runs itself, through the policy's own sampler."""

from dataclasses import dataclass
from typing import Self

from rankwise.grading.tools import GraderCommandSyntax, GraderTemplateSyntax
from rankwise.records import Fault, Message
from rankwise.settings import GraderConfig
from trainer.config import AgentConfig
from trainer.model.policy import Policy, load_tokenizer
from trainer.rollouts.conversation import Recorder, SampledConversation
from trainer.rollouts.rendering import Chat
from trainer.sampling import Sampler
from trainer.sampling.local import LocalSampler

_SYNTAXES = (GraderTemplateSyntax(), GraderCommandSyntax())


class LocalSession(SampledConversation):
    fault = ""
    fault_kind: Fault = ""


@dataclass(frozen=True)
class LocalModel:
    chat: Chat
    sampler: Sampler
    limits: AgentConfig

    @classmethod
    def of(cls, policy: Policy, config: GraderConfig, sampler: Sampler | None = None) -> Self:
        room = min(config.max_tokens, policy.context_length or config.max_tokens)
        limits = limits_of(config).model_copy(update={"max_tokens": room})
        chat = Chat(policy.tokenizer, policy.eos_ids, limits, _SYNTAXES)
        return cls(chat, sampler or LocalSampler(policy, config.temperature), limits)

    def open_session(self, system_prompt: str, opening: str, seed: int) -> LocalSession:
        system = Message(role="system", content=f"{system_prompt}\n{self.chat.syntax.instructions}")
        prompt = (system, Message(role="user", content=opening))
        return LocalSession(prompt, self.chat, self.limits, Recorder(self.sampler, seed))


def limits_of(config: GraderConfig) -> AgentConfig:
    return AgentConfig.model_validate(config.model_dump(include=set(AgentConfig.model_fields)))


def check_template(model: str, config: GraderConfig, setting: str) -> None:
    """Refuses a model whose chat format cannot be used, before its weights load. `setting` is where it was named."""
    Chat(*load_tokenizer(model, setting), limits_of(config), _SYNTAXES)
