"""The parts of a server's reply that the grader needs.

`openai.types` would refuse replies that providers do send, such as content in parts or a call without an id.
"""

import json
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field

from rankwise.records import ToolCall

Json = dict[str, Any]

# Fields that describe an answer, and that strict servers refuse in a request.
_ANSWER_ONLY = frozenset({"annotations", "audio", "function_call", "index", "refusal", "role", "type"})

_Count = Annotated[int, BeforeValidator(lambda count: count or 0)]  # 0 from a server that does not count.


class _WithProviderFields(BaseModel):
    model_config = ConfigDict(extra="allow")

    @property
    def provider_fields(self) -> Json:
        """The provider's own fields, such as reasoning or its signature, which it wants back on later turns."""
        extra = self.model_extra or {}
        return {name: value for name, value in extra.items() if value is not None and name not in _ANSWER_ONLY}


class Function(BaseModel):
    name: str
    arguments: str | Json | None = None

    @property
    def call(self) -> ToolCall:
        return ToolCall.parse(self.name, self.arguments)

    @property
    def valid_arguments(self) -> str:
        """As they came, or else written anew: servers refuse a history with the broken JSON that they sent."""
        with suppress(ValueError, RecursionError):
            if isinstance(self.arguments, str) and isinstance(json.loads(self.arguments), dict):
                return self.arguments
        return json.dumps(self.call.arguments)


class Call(_WithProviderFields):
    id: str | None = None
    function: Function


class AssistantMessage(_WithProviderFields):
    content: str | list[Json] | None = None
    tool_calls: list[Call] | None = None

    @property
    def text(self) -> str:
        """Of content that comes in parts, the text without the reasoning."""
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "")) for part in self.content if part.get("type") == "text")
        return self.content or ""


class Completion(BaseModel):
    message: AssistantMessage = Field(validation_alias=AliasPath("choices", 0, "message"))
    finish_reason: str | None = Field(default=None, validation_alias=AliasPath("choices", 0, "finish_reason"))
    prompt_tokens: _Count = Field(default=0, validation_alias=AliasPath("usage", "prompt_tokens"))
    completion_tokens: _Count = Field(default=0, validation_alias=AliasPath("usage", "completion_tokens"))

    @property
    def cut_short(self) -> bool:
        return self.finish_reason == "length"


class ListedModel(BaseModel):
    id: str


class ModelList(BaseModel):
    data: list[ListedModel]
