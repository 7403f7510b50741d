"""A model at an endpoint. Requests to it leave out the parts that its server has refused."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rankwise.endpoints import Address
from rankwise.grading.chat_api.client import ChatClient
from rankwise.grading.chat_api.replies import Json
from rankwise.grading.chat_api.truncation import TruncationDetector
from rankwise.grading.tools import TOOLS
from rankwise.settings import GraderConfig, GradingConfig

# Ollama silently ignores the newer name, while OpenAI's reasoning models refuse the older one, so that goes first.
LIMITS = ("max_tokens", "max_completion_tokens")

_STANDARD = frozenset({"role", "content", "tool_calls", "tool_call_id", "id", "type", "function"})
_UNWANTED = re.compile(r"unsupported|not (supported|permitted|allowed)|unknown|unrecognized|unexpected", re.IGNORECASE)
_NO_SYSTEM = re.compile(r"system (role|message|prompt)|'system'|developer instruction", re.IGNORECASE)
_NO_TOOLS = re.compile(r"tool|function|--jinja", re.IGNORECASE)
_NOTES = {
    "temperature": "It refuses grader.temperature, so the model's own is used.",
    "max_tokens": "It refuses max_tokens, so grader.max_turn_tokens is sent as max_completion_tokens.",
    "max_completion_tokens": "It refuses grader.max_turn_tokens as a limit, so its own limit applies.",
    "system": "It refuses a system message, so the instructions open the first user message.",
    "tools": "It does not take tools, so the grader writes its commands in plain text.",
}


class ServedModel:
    """All conversations with a model share what is learned here, so only requests under way meet a refusal again."""

    def __init__(self, address: Address, config: GraderConfig, grading: GradingConfig) -> None:
        self.config = config
        self.client = ChatClient(address, grading.request_seconds, grading.retries, config.endpoint)
        self.truncation = TruncationDetector()
        self.refused: set[str] = set()
        self.sees_tools = False  # True once a call or a count has shown that the tools reach the model.

    @property
    def notes(self) -> list[str]:
        """What was refused, in sentences for the person who tests the endpoint."""
        names = sorted(self.refused - {LIMITS[0]} if LIMITS[1] in self.refused else self.refused)
        return [_NOTES.get(name, f"It refuses its own field {name}, so that is not sent back.") for name in names]

    def request(self, messages: Sequence[Json], tools: bool, limit: int | None) -> Json:
        """The first two messages are the system's and the user's."""
        system, opening, *rest = map(self._without_refused, messages)
        joined = {"role": "user", "content": f"{system['content']}\n\n{opening['content']}"}
        start = [joined] if "system" in self.refused else [system, opening]
        request: Json = {"model": self.config.model, "messages": [*start, *rest]}
        if "temperature" not in self.refused:
            request["temperature"] = self.config.temperature
        if limit and (names := [name for name in LIMITS if name not in self.refused]):
            request[names[0]] = limit
        if tools:
            request["tools"] = [tool.schema for tool in TOOLS]
        return request

    def refused_part(self, said: str, request: Mapping[str, Any]) -> str:
        """The part of the request that a refusal names, or "" if there is none that can be left out."""
        said = re.sub(rf"(?<![\w-]){re.escape(self.config.model)}(?![\w-])", "", said)  # A name may hold "tool".
        messages: list[Json] = request["messages"]
        if "temperature" in request and "temperature" in said.lower():
            return "temperature"
        if re.search(r"max.?(completion|output|new)?.?tokens", said, re.IGNORECASE):
            return next((name for name in LIMITS if name in request), "")
        if _UNWANTED.search(said):
            parts = [part for message in messages for part in (message, *message.get("tool_calls", ()))]
            for name in sorted({name for part in parts for name in part} - _STANDARD):
                if re.search(rf"\b{re.escape(name)}\b", said):
                    return name
        if messages[0]["role"] == "system" and _NO_SYSTEM.search(said):
            return "system"
        return "tools" if "tools" in request and _NO_TOOLS.search(said) else ""

    def _without_refused(self, message: Json) -> Json:
        kept = {name: value for name, value in message.items() if name not in self.refused}
        if "tool_calls" in kept:
            kept["tool_calls"] = list(map(self._without_refused, kept["tool_calls"]))
        return kept
