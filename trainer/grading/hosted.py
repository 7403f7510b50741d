"""A grader's model behind a server with OpenAI's chat API."""

import asyncio
import json
import re
import time
from typing import Any

from trainer.agent.loop import Utterance
from trainer.chat_api import ChatClient, Completion
from trainer.config import GraderConfig, GradingConfig
from trainer.endpoints import Address
from trainer.errors import EndpointError
from trainer.grading.syntax import TOOLS, GraderCommandSyntax, GraderJsonSyntax
from trainer.records import Message, Reply, ToolCall, Turn

_OVERFLOW = re.compile(r"context.{0,3}(length|size|window)|too long|too many tokens|max_model_len", re.IGNORECASE)
_NO_TOOLS = re.compile(r"tool|function|--jinja", re.IGNORECASE)
_BARE_CALL = re.compile(r"\s*(<\S*tool_call\S*>\s*)?\{.*", re.DOTALL)
_DROPPED = "[Dropped, because your context is full.]"
_HURRY = "\nYou are nearly out of room. Submit your answer now."
_JSON, _COMMANDS = GraderJsonSyntax(), GraderCommandSyntax()


class HostedModel:
    def __init__(self, address: Address, config: GraderConfig, grading: GradingConfig) -> None:
        self.config = config
        self.client = ChatClient(address, grading.request_seconds, grading.retries)
        self.takes_tools = config.tool_syntax != "text"  # With auto, until the server refuses them.

    def convene(self, brief: str, opening: str, seed: int) -> "HostedSitting":
        return HostedSitting(self, brief, opening)


class HostedSitting:
    def __init__(self, model: HostedModel, brief: str, opening: str) -> None:
        self.fault = ""
        self.context_tokens = 0
        self._model = model
        self._brief, self._opening = brief, opening
        self._deadline = time.monotonic() + model.config.max_seconds
        self._history: list[dict[str, Any]] = []  # All that follows the prompt.
        self._turns = 0
        self._shrunk = False
        self._choose_syntax()

    async def reply(self, last: Turn | None) -> Utterance | None:
        config = self._model.config
        if self.context_tokens >= config.max_tokens:
            return None
        if last:
            self._answer(last)
            if self._turns >= config.max_turns - 2 or self.context_tokens > 0.8 * config.max_tokens:
                self._history[-1]["content"] += _HURRY
        try:
            async with asyncio.timeout(self._deadline - time.monotonic()):
                completion = await self._complete()
        except TimeoutError:
            self.fault = "The endpoint gave no answer within grader.max_seconds."
            return None
        except EndpointError as error:
            self.fault = str(error)
            return None
        self._turns += 1
        return self._take(completion)

    def _choose_syntax(self) -> None:
        self._native = self._model.takes_tools
        syntax = _JSON if self._native else _COMMANDS
        self.reminder = syntax.reminder
        system = Message(role="system", content=f"{self._brief}\n{syntax.instructions}")
        self.prompt = (system, Message(role="user", content=self._opening))

    async def _complete(self) -> Completion:
        """Timeouts, 429 and 5xx are retried by the client. Two refusals can be worked around here, once each."""
        model, config = self._model, self._model.config
        try:
            return await model.client.complete(
                model=config.model,
                messages=[*(message.model_dump() for message in self.prompt), *self._history],
                temperature=config.temperature,
                tools=[tool.schema for tool in TOOLS] if self._native else None,
                # Servers count this allowance against the context, so it may be what overflowed.
                max_completion_tokens=None if self._shrunk else config.max_turn_tokens,
            )
        except EndpointError as error:
            if _OVERFLOW.search(error.said) and not self._shrunk:
                self._shrink()
            elif _NO_TOOLS.search(error.said) and self._native and config.tool_syntax == "auto" and not self._history:
                model.takes_tools = False
                self._choose_syntax()
            else:
                raise
        return await self._complete()

    def _shrink(self) -> None:
        """Drops the longer half of the outputs."""
        self._shrunk = True
        outputs = [message for message in self._history if message["role"] != "assistant"]
        for message in sorted(outputs, key=lambda message: len(message["content"]))[len(outputs) // 2 :]:
            message["content"] = _DROPPED
        if outputs and not outputs[-1]["content"].endswith(_HURRY):
            outputs[-1]["content"] += _HURRY

    def _take(self, completion: Completion) -> Utterance:
        choice = completion.choices[0]
        text, made = choice.message.content or "", choice.message.tool_calls or []
        cut_short = choice.finish_reason == "length"
        message: dict[str, Any] = {"role": "assistant", "content": text}
        if made:
            calls = tuple(ToolCall.parse(call.function.name, call.function.arguments) for call in made)
            # Written anew, since servers refuse a history with the broken JSON that they sent themselves.
            message["tool_calls"] = [
                {
                    "id": given.id or f"call{self._turns:03d}{index:02d}",
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
                }
                for index, (given, call) in enumerate(zip(made, calls, strict=True))
            ]
            prose, text = text, "\n".join([text, *(call.function.model_dump_json() for call in made)]).strip()
        else:  # Perhaps the server left a call in the text. One that is only quoted from a patch must not count.
            meant = (_JSON if _BARE_CALL.fullmatch(text) else _COMMANDS).parse(text, cut_short)
            meant = Reply(text=text) if self._native and meant.text else meant
            prose, calls = meant.text, meant.calls
        self._history.append(message)

        usage = completion.usage
        self.context_tokens = usage.prompt_tokens + usage.completion_tokens if usage else 0
        return Utterance(text, prose, calls, usage.completion_tokens if usage else 0, cut_short)

    def _answer(self, turn: Turn) -> None:
        if made := self._history[-1].get("tool_calls"):
            for call, result in zip(made, turn.results, strict=True):
                self._history.append({"role": "tool", "tool_call_id": call["id"], "content": result.output})
        else:
            outputs = "\n".join(result.output for result in turn.results)
            self._history.append({"role": "user", "content": turn.feedback or outputs})
