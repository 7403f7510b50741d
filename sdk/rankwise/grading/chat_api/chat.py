"""One conversation of a grader with a server. It keeps the history as the server wants it back."""

import re
from collections.abc import Sequence

from rankwise.grading.chat_api.faults import ChatError
from rankwise.grading.chat_api.replies import Completion, Json
from rankwise.grading.chat_api.served_model import ServedModel
from rankwise.grading.chat_api.truncation import PromptSize, padded
from rankwise.grading.tools import GraderCommandSyntax, GraderTemplateSyntax
from rankwise.records import Message

_COUNTING_TOKENS = 16  # Only the count is wanted, but some providers refuse a lower limit.
_ALLOWANCE = re.compile(r"max_(completion_|new_)?tokens|in the (completion|output)|output tokens", re.IGNORECASE)


class Chat:
    def __init__(self, model: ServedModel, system_prompt: str, opening: str) -> None:
        self.has_tools = model.config.tool_syntax != "text" and "tools" not in model.refused
        self.context_tokens = 0  # Of the whole conversation.
        self._model = model
        self._system_prompt, self._opening = system_prompt, opening
        self._history: list[Json] = []  # All that follows the prompt.
        self._limit: int | None = model.config.max_turn_tokens
        self._size = PromptSize()
        self._was_cut = False

    @property
    def syntax(self) -> GraderTemplateSyntax | GraderCommandSyntax:
        return GraderTemplateSyntax() if self.has_tools else GraderCommandSyntax()

    @property
    def prompt(self) -> tuple[Message, ...]:
        system = Message(role="system", content=f"{self._system_prompt}\n{self.syntax.instructions}")
        return system, Message(role="user", content=self._opening)

    async def ask(self) -> Completion:
        """The model's next turn. An answer to a prompt that the server cut is never returned: it is an overflow."""
        completion = await self._complete()
        size = PromptSize.of(self._messages, completion)
        await self._check_not_truncated(size)
        if await self._ignores_tools(completion, size):
            if not self._give_up_tools():
                message = 'The endpoint does not show the tools to its model. Set grader.tool_syntax to "auto".'
                raise ChatError(message, "lasting")
            return await self.ask()
        self._size = size
        self.context_tokens = max(size.counted, size.least) + size.written
        self._remember(completion)
        return completion

    def answer(self, outputs: Sequence[str]) -> None:
        """One output for each call of the last turn. After a turn without calls, they are the user's next message."""
        if calls := self._history[-1].get("tool_calls"):
            for call, output in zip(calls, outputs, strict=True):
                self._history.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        else:
            self._history.append({"role": "user", "content": "\n".join(outputs)})

    def add_remark(self, remark: str) -> None:
        """Ends the latest output with a remark, once."""
        if not self._history[-1]["content"].endswith(remark):
            self._history[-1]["content"] += remark

    def shrink(self, placeholder: str) -> bool:
        """Replaces the longer half of the outputs. False if there are none."""
        outputs = [message for message in self._history if message["role"] != "assistant"]
        for message in sorted(outputs, key=lambda message: len(message["content"]))[len(outputs) // 2 :]:
            message["content"] = placeholder
        self._size = PromptSize()
        return bool(outputs)

    @property
    def _messages(self) -> list[Json]:
        return [*(message.model_dump() for message in self.prompt), *self._history]

    async def _complete(self) -> Completion:
        """Sends the request until it is accepted. Each refusal removes one part of it, so the loop ends."""
        while True:
            request = self._model.request(self._messages, self.has_tools, self._limit)
            try:
                return await self._model.client.complete(request)
            except ChatError as fault:
                if not self._adapt(fault, request):
                    raise

    def _adapt(self, fault: ChatError, request: Json) -> bool:
        """Leaves out of later requests what caused the fault. False if nothing can be left out."""
        if fault.kind == "overflow" and self._limit and (not self._history or _ALLOWANCE.search(fault.said)):
            self._limit = None  # Servers count this allowance against the context, so it may be what overflowed.
            return True
        part = self._model.refused_part(fault.said, request) if fault.kind == "bad_request" else ""
        if part == "tools":
            return self._give_up_tools()
        if part:
            self._model.refused.add(part)
        return bool(part)

    def _give_up_tools(self) -> bool:
        if self._history or self._model.config.tool_syntax != "auto":
            return False
        self._model.refused.add("tools")
        self.has_tools = False
        return True

    async def _ignores_tools(self, completion: Completion, size: PromptSize) -> bool:
        """llama.cpp accepts tools that its chat template has no place for. They then add nothing to the count."""
        model = self._model
        model.sees_tools |= bool(completion.message.tool_calls)
        if model.sees_tools or self._history or not self.has_tools or size.counted < size.least:
            return False
        if await self._count(self._messages, tools=False) == size.counted:
            return True
        model.sees_tools = True
        return False

    async def _check_not_truncated(self, size: PromptSize) -> None:
        detector = self._model.truncation
        if not detector.is_doubtful(self._size, size, self._was_cut):
            return
        if detector.was_cut(size.counted, await self._count(padded(self._messages), self.has_tools)):
            self._was_cut = True
            raise ChatError(
                f"The endpoint cut the prompt to {size.counted:,} tokens without saying so. Give the model a longer "
                "context: for Ollama, set OLLAMA_CONTEXT_LENGTH.",
                "overflow",
            )

    async def _count(self, messages: Sequence[Json], tools: bool) -> int:
        """The server's count for a prompt, or 0 if it will not take that prompt."""
        try:
            request = self._model.request(messages, tools, _COUNTING_TOKENS)
            return (await self._model.client.complete(request)).prompt_tokens
        except ChatError as fault:
            if fault.kind in ("overflow", "bad_request", "filtered"):
                return 0
            raise

    def _remember(self, completion: Completion) -> None:
        reply = completion.message
        message: Json = reply.provider_fields | {"role": "assistant", "content": reply.content}
        if reply.tool_calls:
            message["tool_calls"] = [
                call.provider_fields
                | {
                    "id": call.id or f"call{len(self._history):03d}{index:02d}",  # Mistral wants nine characters.
                    "type": "function",
                    "function": {"name": call.function.name, "arguments": call.function.valid_arguments},
                }
                for index, call in enumerate(reply.tool_calls)
            ]
        elif not reply.text.strip():  # Some servers refuse a history with an empty turn.
            message["content"] = "(no reply)"
        self._history.append(message)
