"""An outside agent's line to the policy proxy, without HTTP, over a sampler whose replies are given."""

import asyncio
from contextlib import contextmanager

from tests.tiny import CHAT_TEMPLATE, tiny_tokenizer
from trainer.config import AgentConfig
from trainer.rollouts.proxy import PolicyProxy
from trainer.rollouts.proxy.exchanges import ChatMessage, ChatRequest, ToolSpec
from trainer.rollouts.rendering import Chat
from trainer.sampling import Completion

TOOLS_TEMPLATE = (
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|end|>\n{% endfor %}"
    "{{ '<|start|>assistant\n' if add_generation_prompt }}"
)
_PARAMETERS = {"command": {"type": "string"}, "seconds": {"type": "integer"}}
BASH = ToolSpec("bash", "Runs a command.", {"type": "object", "properties": _PARAMETERS, "required": ["command"]})
LS = '<call>{"name": "bash", "arguments": {"command": "ls"}}</call>'


def system(text):
    return ChatMessage("system", text)


def user(text):
    return ChatMessage("user", text)


def assistant(text, *calls):
    return ChatMessage("assistant", text, calls=calls)


def result(call, text):
    return ChatMessage("tool", text, call_id=call.id)


class Line:
    """It is the sampler too, and spells each reply letter by letter, as no tokenizer would."""

    def __init__(self, template=CHAT_TEMPLATE, **limits):
        tokenizer, config = tiny_tokenizer(template), AgentConfig(**limits)
        self.chat = Chat(tokenizer, frozenset([tokenizer.eos_token_id]), config)
        self.proxy = PolicyProxy(self.chat, self, config)
        self.end, self.replies, self.requests = tokenizer.eos_token_id, [], []
        self.gate = None  # An event that every draw waits for.
        self._letters = {self.chat.decode([token]): token for token in range(len(tokenizer))}

    @contextmanager
    def opened(self):
        self.requests.clear()
        with self.proxy.keys([0]) as accounts:
            ((self.key, self.account),) = accounts.items()
            yield self

    def spelled(self, text):
        return (*(self._letters[letter] for letter in text), self.end)

    async def sample(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0) if self.replies else "Done."
        await (self.gate.wait() if self.gate else asyncio.sleep(0))
        if isinstance(reply, Exception):
            raise reply
        ids = self.spelled(reply)[: request.max_tokens]
        return Completion(ids, tuple(-token / 1000 for token in ids), ())

    def complete(self, *messages, **fields):
        return self.proxy.complete(self.key, ChatRequest(messages, **fields))

    def ask(self, *messages, says="Done.", **fields):
        self.replies = [says]
        return asyncio.run(self.complete(*messages, **fields))

    @property
    def prompt(self):
        """Of the latest draw, as text."""
        return self.chat.decode(self.requests[-1].prompt)

    @property
    def tokens(self):
        return self.account.recorder.tokens

    @property
    def limit_met(self):
        return asyncio.run(self.proxy.limit_met(self.key))
