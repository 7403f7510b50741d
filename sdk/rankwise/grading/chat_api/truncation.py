"""Tells from `usage.prompt_tokens` whether a server showed its model the whole prompt.

Ollama drops the oldest messages of a prompt that does not fit, the task first, and reports no error. A low count alone
proves nothing, since tokenizers differ and some servers leave cached tokens out. So a doubtful count is tested: the
request is sent again with a longer first message, and the prompt was cut if the count stays exactly the same.
A server that reports no counts, or that cuts and also leaves out cached tokens, is not found out.
"""

import random
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass

from typing_extensions import Self

from rankwise.grading.chat_api.replies import Completion, Json

_PADDING_WORDS = 32
_MIN_COUNT = 512  # A cut prompt still fills much of a context. Less than this is a placeholder, or a cache's remainder.
_MIN_CONTEXT = 2048
# Tokenizers split text about here before they merge letters, so each piece takes a token or more.
_PIECE = re.compile(r"[^\n\w]?[^\W\d]+|\d{1,3}| ?[^\s\w]+\n*|\s+")


def padded(messages: Sequence[Json]) -> list[Json]:
    """The padding is random and comes first, so that no cache holds what follows it."""
    system, opening, *rest = messages
    padding = " ".join(random.choices(string.ascii_lowercase, k=_PADDING_WORDS))
    return [system, opening | {"content": f"{padding}\n{opening['content']}"}, *rest]


@dataclass(frozen=True)
class PromptSize:
    """The size of one prompt, in tokens."""

    counted: int = 0  # By the server.
    written: int = 0  # The reply to it, reasoning included.
    least: int = 0  # An estimate for the most efficient tokenizer.
    most: int = 0  # An estimate for the least efficient one.

    @classmethod
    def of(cls, messages: Sequence[Json], completion: Completion) -> Self:
        """The estimates leave reasoning out, as a chat template may."""
        texts = [message["content"] for message in messages if isinstance(message["content"], str)]
        texts += [call["function"]["arguments"] for message in messages for call in message.get("tool_calls", ())]
        text = "\n".join(text.rpartition("</think>")[2] for text in texts)
        least = len(_PIECE.findall(text))
        most = least + len(text.encode()) // 3
        return cls(completion.prompt_tokens, completion.completion_tokens, least, most)


class TruncationDetector:
    """Remembers what one server's counts have shown, over all conversations."""

    def __init__(self) -> None:
        self._largest = 0
        self._omits_cached = False

    def is_doubtful(self, before: PromptSize, now: PromptSize, was_cut: bool) -> bool:
        """Whether the count grew by less than the text, or stopped just short of a usual size of context."""
        self._largest = max(self._largest, now.counted)
        if now.counted < _MIN_COUNT or self._omits_cached:
            return False
        context = max(_MIN_CONTEXT, 1 << (now.counted - 1).bit_length())
        may_not_fit = self._largest <= context < before.counted + before.written + now.most - before.most
        return was_cut or may_not_fit or now.counted - before.counted < now.least - before.least

    def was_cut(self, counted: int, with_padding: int) -> bool:
        # Far more than the padding explains: the first count left out cached tokens, and every later one would too.
        self._omits_cached |= with_padding > counted + 4 * _PADDING_WORDS
        return with_padding == counted
