"""slime keeps prompts and responses as the text that a chat template wrote. This takes it apart into messages."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from rankwise.adapters.groups import ChatMessage, reply_with_calls, tool_messages

Sample = Any  # slime.utils.types.Sample

# What opens a message in the templates of Qwen, Llama, Gemma, and GLM and DeepSeek. Each form captures the role.
_MESSAGE_START = re.compile(
    r"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|<[|\uff5c])"
    r"(system|user|assistant|model|tool|ipython|observation)(?:<\|end_header_id\|>\n*|[|\uff5c]>\n?|\n)",
    re.IGNORECASE,
)
_MESSAGE_END = re.compile(r"(?:<[|\uff5c][\w\u2581]+[|\uff5c]>|<end_of_turn>|<turn\|>|</s>)\s*\Z")
_SPECIAL_TOKENS = re.compile(r"(?:<[^<>\s]+>|\[\w+\]|\s)*")
_ROLES = {"model": "assistant", "ipython": "tool", "observation": "tool"}


def prompt_of(prompt: str | Sequence[ChatMessage]) -> list[ChatMessage]:
    """An assistant's message in it, such as an example, is context, and must not be graded as a turn."""
    if not isinstance(prompt, str):
        messages = list(prompt)
    else:
        messages = _split(prompt, "user")
        if len(messages) > 1 and _SPECIAL_TOKENS.fullmatch(messages[0]["content"]):
            del messages[0]
        if len(messages) > 1 and messages[-1]["role"] == "assistant":
            messages.pop()  # It only opens the reply.
    return [one | {"role": "user"} if one.get("role") == "assistant" else one for one in messages]


def completion_of(branches: Sequence[Sample]) -> Iterator[ChatMessage]:
    """One branch after another, each without the start that it shares with an earlier one."""
    seen: list[list[ChatMessage]] = []
    for branch in branches:
        messages = _response(branch)
        shared = (takewhile(lambda pair: pair[0] == pair[1], zip(messages, other, strict=False)) for other in seen)
        yield from messages[max((len(list(pairs)) for pairs in shared), default=0) :]
        seen.append(messages)


def _response(sample: Sample) -> list[ChatMessage]:
    """Only a response with masked tokens has several turns. In any other, the model wrote every tag itself."""
    if sample.effective_response_length == sample.response_length:
        return [{"role": "assistant", "content": _MESSAGE_END.sub("", sample.response)}]
    messages = []
    for message in _split(sample.response, "assistant"):
        if message["role"] != "assistant":
            messages += tool_messages(message["content"], message["role"])
        elif message["content"]:
            messages.append(reply_with_calls(message["content"]))
    return [one for one in messages if one["content"] or one["role"] != "user"]


def _split(text: str, first_role: str) -> list[ChatMessage]:
    """The messages in text that a chat template wrote. Other text is one message."""
    parts = [first_role, *_MESSAGE_START.split(text)]
    return [
        {"role": _ROLES.get(role.lower(), role.lower()), "content": _MESSAGE_END.sub("", content)}
        for role, content in zip(parts[::2], parts[1::2], strict=True)
    ]
