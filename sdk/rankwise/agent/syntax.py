"""How a model's text becomes tool calls: as plain commands, JSON, a code block, or the answer to a question."""

import json
import re
from collections.abc import Iterator
from typing import Any, Protocol

from rankwise.agent.tools import ANSWER, MULTI_TURN_TOOLS, SUBMIT, Tool
from rankwise.diffs import lines_of
from rankwise.records import Reply, ToolCall

_FENCED = re.compile(
    r"^[ \t]*(?P<fence>`{3,})(?P<language>[^\n`]*)\n(?P<code>.*?)^[ \t]*(?P=fence)[ \t]*$", re.MULTILINE | re.DOTALL
)
_DEFINITION = re.compile(r"(?m)^[ \t]*((async|export|pub|public) )*(def|class|function|func|fn) ")
_COMMAND = re.compile(r"(?:^|(?<=</think>)) */([a-z]+)(?![\w/])[ \t]*(.*)\n?", re.MULTILINE)
_DIFF_LINES = re.compile(r"^[-+ ].*\n(?:[-+ ].*\n|\n)*", re.MULTILINE)


class Syntax(Protocol):
    tools: tuple[Tool, ...]
    final_tool: Tool
    summary: str  # For the run's log.
    instructions: str
    reminder: str

    def parse(self, text: str, cut_short: bool) -> Reply:
        """Of a turn that was cut short, only calls that are certainly whole are taken."""


class CommandSyntax:
    """One `/tool argument` line a turn. Below it may come a file, a script, or an edit's -old and +new lines."""

    tools: tuple[Tool, ...] = MULTI_TURN_TOOLS
    final_tool = SUBMIT
    summary = "It calls tools in plain text."
    instructions = (
        "Solve the task with one command per reply:\n"
        "/read PATH\n/edit PATH, then -old and +new lines\n/write PATH, then its content\n/run COMMAND\n/test\n/submit"
    )
    reminder = "Reply with a command, such as /submit."

    def parse(self, text: str, cut_short: bool) -> Reply:
        command = _COMMAND.search(text, _end_of_reasoning(text))
        if command is None or cut_short:
            return Reply(text=text)
        name, argument, body = command[1], command[2].strip(), text[command.end() :]
        content = fenced["code"] if (fenced := _FENCED.match(body.lstrip("\n"))) else _ended(body)
        call = ToolCall(name=name, arguments=self._arguments(name, argument, content))
        return Reply(text=text[: command.start()].strip(), calls=(call,))

    def format(self, reply: Reply) -> str:
        return "\n".join(filter(None, [reply.text, *map(self._format_call, reply.calls)]))

    def _arguments(self, name: str, argument: str, content: str) -> dict[str, str]:
        arguments = {"path": argument} if argument else {}
        if name == "run":
            arguments = {"command": script} if (script := argument or content.rstrip()) else {}
        elif name == "write":
            arguments["content"] = content
        elif name == "edit" and (diff := _DIFF_LINES.search(content)) and re.search("^[-+]", diff[0], re.MULTILINE):
            lines = [" \n" if line == "\n" else line for line in lines_of(diff[0].rstrip("\n") + "\n")]
            arguments["old"] = "".join(line[1:] for line in lines if line[0] in "- ")
            arguments["new"] = "".join(line[1:] for line in lines if line[0] in "+ ")
        return arguments

    def _format_call(self, call: ToolCall) -> str:
        match call.name, call.arguments:
            case "run", {"command": command}:
                return f"/run\n{fence(command)}" if "\n" in command else f"/run {command}"
            case "write", {"path": path, "content": content}:
                return f"/write {path}\n{fence(content) if '```' in content else content}".removesuffix("\n")
            case "edit", {"path": path, "old": old, "new": new}:
                signed = [sign + line for sign, text in (("-", old), ("+", new)) for line in lines_of(_ended(text))]
                return f"/edit {path}\n{''.join(signed)}".removesuffix("\n")
        return " ".join([f"/{call.name}", *call.arguments.values()])


class JsonSyntax:
    """Objects with a `name` and `arguments`, in whatever tags the model's chat template puts around them."""

    tools: tuple[Tool, ...] = MULTI_TURN_TOOLS
    final_tool = SUBMIT
    summary = "It calls tools through its chat template."
    instructions = "Solve the task by changing the repository with the tools. Call submit when you are done."
    reminder = "Call a tool, or submit when you are done."

    def parse(self, text: str, cut_short: bool) -> Reply:
        found = list(self._calls(text))
        prose = re.sub(r"(<[^<>\s]+>|\[[A-Z_]*\]?|\s)+$", "", text[: found[0][0]]) if found else text
        return Reply(text=prose, calls=tuple(call for _, call in found))

    def _calls(self, text: str) -> Iterator[tuple[int, ToolCall]]:
        end = _end_of_reasoning(text)
        for brace in re.finditer(r'\{\s*"', text):
            if brace.start() < end:
                continue
            try:
                value, end = json.JSONDecoder(strict=False).raw_decode(text, brace.start())
            except (ValueError, RecursionError):
                continue
            bare = any(tool.name == value.get("name") for tool in self.tools)
            arguments: Any = value.get("arguments", value.get("parameters", {} if bare else None))
            if isinstance(value.get("name"), str) and isinstance(arguments, dict):
                yield brace.start(), ToolCall.of(value["name"], arguments)


class CodeBlockSyntax:
    """A fenced block is the answer."""

    tools: tuple[Tool, ...] = (ANSWER,)
    final_tool = ANSWER
    summary = "It answers once, with a code block."
    instructions = "Answer with the whole file in one fenced code block."
    reminder = instructions

    def parse(self, text: str, cut_short: bool) -> Reply:
        if not (block := answer_block(text)):
            return Reply(text=text)
        return Reply(
            text=(text[: block.start()] + text[block.end() :]).strip(),
            calls=(ToolCall(name=ANSWER.name, arguments={"content": block["code"]}),),
        )

    def format(self, reply: Reply) -> str:
        blocks = [fence(call.arguments.get("content", ""), "python") for call in reply.calls]
        return "\n".join(filter(None, [reply.text, *blocks]))


class AnswerSyntax:
    """All that follows the reasoning is the answer."""

    tools: tuple[Tool, ...] = (ANSWER,)
    final_tool = ANSWER
    summary = "It answers a question once."
    instructions = "Answer the question. Put your final answer in \\boxed{}."
    reminder = instructions

    def parse(self, text: str, cut_short: bool) -> Reply:
        start = _end_of_reasoning(text)
        calls = () if cut_short else (ToolCall(name=ANSWER.name, arguments={"content": text[start:].strip() + "\n"}),)
        return Reply(text=text if cut_short else text[:start], calls=calls)

    def format(self, reply: Reply) -> str:
        return "\n".join(filter(None, [reply.text, *(call.arguments.get("content", "") for call in reply.calls)]))


def answer_block(text: str) -> re.Match[str] | None:
    """The last fenced block that defines something, since models like to add an example of its use."""
    blocks = list(_FENCED.finditer(text, _end_of_reasoning(text)))
    defining = [block for block in blocks if _DEFINITION.search(block["code"])]
    return (defining or blocks)[-1] if blocks else None


def fence(code: str, language: str = "") -> str:
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{ticks}{language}\n{_ended(code)}{ticks}"


def _end_of_reasoning(text: str) -> int:
    """A call that the model only considers is not made. Reasoning that was never closed takes up the whole text."""
    if closing := re.match(r".*?</think>", text, re.DOTALL):
        return closing.end()
    return len(text) if text.lstrip().startswith("<think>") else 0


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"
