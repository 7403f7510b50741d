"""Turns messages into token ids with a model's chat template, one new piece at a time.

Earlier turns are never rendered again. The ids between two turns come from rendering a stand-in conversation and
cutting it after the stand-in's reply, so a template that rewrites history cannot change what was sampled.
"""

import copy
import re
from collections.abc import Sequence
from typing import Any, Self

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from rankwise.agent.syntax import AnswerSyntax, CodeBlockSyntax, CommandSyntax, JsonSyntax, Syntax
from rankwise.errors import ModelError
from rankwise.records import Message, Reply, Task, ToolCall, ToolResult, Turn
from trainer.config import AgentConfig

# For base models, which have no template of their own.
_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}\n\n{% endfor %}{{ 'Assistant:\n' if add_generation_prompt }}"
)
_MARK = "RANKWISE_STAND_IN"
_QUESTION = {"role": "user", "content": "?"}
_MARKED_CALL = ToolCall(name="read", arguments={"path": _MARK})


class Chat:
    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        eos_ids: frozenset[int],
        config: AgentConfig,
        syntaxes: tuple[JsonSyntax, CommandSyntax] = (JsonSyntax(), CommandSyntax()),
    ) -> None:
        """`syntaxes` are the two ways to call one set of tools: through the template, and in plain text."""
        self._tokenizer = tokenizer
        self._options: dict[str, Any] = (
            {} if config.thinking == "auto" else {"enable_thinking": config.thinking == "on"}
        )
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        special |= {self.decode([eos]) for eos in eos_ids}
        self._special = re.compile("|".join(map(re.escape, sorted(special - {""}, key=len, reverse=True))) or "(?!)")
        self.syntax: Syntax = syntaxes[0]
        self.syntax = self._choose_syntax(config, *syntaxes)
        self._end_of_turn = self._find_end_of_turn()
        self.stop_ids = eos_ids | {self._encode(self._end_of_turn)[-1]}
        if config.mode == "multi_turn":
            self._check_output_is_shown()

    def for_task(self, task: Task) -> Self:
        """A question needs no tools, whatever the run's other tasks use."""
        if task.answer is None:
            return self
        plain = copy.copy(self)
        plain.syntax = AnswerSyntax()
        return plain

    def opening(self, prompt: Sequence[Message]) -> list[int]:
        """The ids of a system and a user message, up to where the model starts to write."""
        system, user = (self._inert(message.content) for message in prompt)
        try:
            text = self._render([{"role": "system", "content": system}, {"role": "user", "content": user}])
        except TemplateError:  # Some templates have no system role.
            text = self._render([{"role": "user", "content": f"{system}\n\n{user}"}])
        return self._encode(text)

    def after(self, turn: Turn) -> list[int]:
        """The ids from the end of a turn to the start of the next: what came of its calls, or the reminder."""
        if isinstance(self.syntax, JsonSyntax) and turn.results:
            stand_in = _assistant(Reply(calls=(_MARKED_CALL,)))
            answers = [
                {
                    "role": "tool",
                    "name": self._inert(result.call.name),
                    "tool_call_id": _call_id(index),
                    "content": self._inert(result.output),
                }
                for index, result in enumerate(turn.results)
            ]
        else:
            stand_in = _assistant(Reply(text=_MARK))
            outputs = "\n".join(result.output for result in turn.results)
            answers = [{"role": "user", "content": self._inert(turn.feedback or outputs)}]
        rendered = self._render([_QUESTION, stand_in, *answers])
        return self._encode(rendered.partition(_MARK)[2].partition(self._end_of_turn)[2])

    def demonstrated(self, reply: Reply) -> list[int]:
        """The ids that the model would have sampled to give this reply."""
        if isinstance(self.syntax, CommandSyntax | CodeBlockSyntax | AnswerSyntax):
            text = self._inert(self.syntax.format(reply))
        else:
            text = self._templated(reply).partition(self._end_of_turn)[0]
        return self._encode(text) + self._encode(self._end_of_turn)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def _choose_syntax(self, config: AgentConfig, templated: JsonSyntax, plain: CommandSyntax) -> Syntax:
        if config.mode == "single_turn":
            return CodeBlockSyntax()
        if config.tool_syntax != "text" and self._template_has_json_calls():
            return templated
        if config.tool_syntax == "template":
            raise ModelError('The model\'s chat template does not write tool calls as JSON. Set tool_syntax to "text".')
        return plain

    def _template_has_json_calls(self) -> bool:
        """The template must list the tools, and write a call that we read back unchanged."""
        try:
            lists_tools = self.syntax.final_tool.description in self._render([_QUESTION])
            written = self._templated(Reply(calls=(_MARKED_CALL,)))
        except (TemplateError, TypeError):
            return False
        return lists_tools and self.syntax.parse(written, cut_short=False).calls == (_MARKED_CALL,)

    def _find_end_of_turn(self) -> str:
        """The special token with which the template closes a reply. It is not always among the model's eos ids."""
        rendered = self._render([_QUESTION, _assistant(Reply(text=_MARK)), _QUESTION])
        if closing := self._special.search(rendered.partition(_MARK)[2]):
            return closing[0]
        raise ModelError("The model's chat template ends a reply with no special token, so no turn could ever finish.")

    def _check_output_is_shown(self) -> None:
        """A template that closes a call in some other way would leave the model blind, with no error to show for it."""
        turn = Turn(text="", results=(ToolResult(call=_MARKED_CALL, output="the output", ok=True),))
        if "the output" not in self.decode(self.after(turn)):
            raise ModelError(
                "The model's chat template loses a tool's output between turns. "
                'Set tool_syntax to "text", or agent.mode to "single_turn".'
            )

    def _templated(self, reply: Reply) -> str:
        """What the template writes for a reply, after what it writes to ask for one."""
        asked = self._render([_QUESTION])
        answered = self._render([_QUESTION, _assistant(reply)], add_generation_prompt=False)
        shared = next((i for i, (a, b) in enumerate(zip(asked, answered, strict=False)) if a != b), len(asked))
        return answered[shared:]

    def _render(self, messages: list[dict[str, Any]], add_generation_prompt: bool = True) -> str:
        return str(
            self._tokenizer.apply_chat_template(
                messages,
                tools=[tool.schema for tool in self.syntax.tools] if isinstance(self.syntax, JsonSyntax) else None,
                chat_template=None if self._tokenizer.chat_template else _PLAIN_TEMPLATE,
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
                **self._options,
            )
        )

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _inert(self, text: str) -> str:
        """Break up special tokens with a zero-width space, so that a file or an output cannot forge a turn."""
        return self._special.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text)


def _assistant(reply: Reply) -> dict[str, Any]:
    calls = [
        {"type": "function", "id": _call_id(index), "function": call.model_dump()}
        for index, call in enumerate(reply.calls)
    ]
    return {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})


def _call_id(index: int) -> str:
    return f"call{index:05d}"  # Mistral's templates insist on nine letters or digits.
