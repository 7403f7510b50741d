"""The three ways a model's text becomes tool calls: plain commands, JSON as its chat template has it, a code block."""

import json
import re
from collections.abc import Iterator
from typing import Any, Protocol

from trainer.agent.tools import ANSWER, MULTI_TURN_TOOLS, SUBMIT, Tool
from trainer.patches import lines_of
from trainer.records import Reply, ToolCall

_FENCED = re.compile(r"^[ \t]*(?P<fence>`{3,})[^\n`]*\n(?P<code>.*?)^[ \t]*(?P=fence)[ \t]*$", re.MULTILINE | re.DOTALL)


class Syntax(Protocol):
    tools: tuple[Tool, ...]
    final_tool: Tool
    summary: str  # For the run's log.
    instructions: str
    reminder: str

    def parse(self, text: str, cut_short: bool) -> Reply:
        """Of a turn that was cut short, only calls that are certainly whole are taken."""


class CommandSyntax:
    """One `/tool argument` line a turn. What follows it is a file's content, or the -old and +new lines of an edit."""

    tools: tuple[Tool, ...] = MULTI_TURN_TOOLS
    final_tool = SUBMIT
    summary = "It calls tools in plain text."
    instructions = (
        "Solve the task with one command per reply:\n"
        "/read PATH\n/edit PATH, then -old and +new lines\n/write PATH, then its content\n/run COMMAND\n/test\n/submit"
    )
    reminder = "Reply with a command, such as /submit."

    def parse(self, text: str, cut_short: bool) -> Reply:
        command = re.search(r"^ */([a-z]+)(?![\w/])[ \t]*(.*)\n?", text, re.MULTILINE)
        if command is None or cut_short:
            return Reply(text=text)
        name, argument, body = command[1], command[2].strip(), text[command.end() :]
        arguments = {"command" if name == "run" else "path": argument} if argument else {}
        if name == "write":
            arguments["content"] = fenced["code"] if (fenced := _FENCED.fullmatch(body.strip())) else _ended(body)
        elif name == "edit" and re.search(r"^[-+]", body, re.MULTILINE):
            lines = [" \n" if line == "\n" else line for line in lines_of(_ended(body.rstrip("\n")))]
            arguments["old"] = "".join(line[1:] for line in lines if line[0] in "- ")
            arguments["new"] = "".join(line[1:] for line in lines if line[0] in "+ ")
        return Reply(text=text[: command.start()].strip(), calls=(ToolCall(name=name, arguments=arguments),))

    def format(self, reply: Reply) -> str:
        return "\n".join(filter(None, [reply.text, *map(self._format_call, reply.calls)]))

    def _format_call(self, call: ToolCall) -> str:
        arguments = call.arguments
        head = f"/{call.name} {arguments.get('path', arguments.get('command', ''))}".rstrip()
        signed = [
            sign + line
            for sign, key in (("-", "old"), ("+", "new"))
            for line in lines_of(_ended(arguments.get(key, "")))
        ]
        return f"{head}\n{arguments.get('content', ''.join(signed))}".removesuffix("\n")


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
        end = len(text.rpartition("</think>")[0])  # A call that the model only considers is not made.
        for brace in re.finditer(r'\{\s*"', text):
            if brace.start() < end:
                continue
            try:
                value, end = json.JSONDecoder(strict=False).raw_decode(text, brace.start())
            except (ValueError, RecursionError):
                continue
            arguments: Any = value.get("arguments", value.get("parameters", {}))
            if isinstance(value.get("name"), str) and isinstance(arguments, dict):
                as_text = {key: item if isinstance(item, str) else json.dumps(item) for key, item in arguments.items()}
                yield brace.start(), ToolCall(name=value["name"], arguments=as_text)


class CodeBlockSyntax:
    """A fenced block is the answer: the last that defines something, since models like to add an example of its use."""

    tools: tuple[Tool, ...] = (ANSWER,)
    final_tool = ANSWER
    summary = "It answers once, with a code block."
    instructions = "Answer with the whole file in one fenced code block."
    reminder = instructions

    def parse(self, text: str, cut_short: bool) -> Reply:
        blocks = list(_FENCED.finditer(text))
        if not blocks:
            return Reply(text=text)
        defining = [block for block in blocks if re.search(r"^\s*(async def|def|class) ", block["code"], re.MULTILINE)]
        block = (defining or blocks)[-1]
        return Reply(
            text=(text[: block.start()] + text[block.end() :]).strip(),
            calls=(ToolCall(name=ANSWER.name, arguments={"content": block["code"]}),),
        )

    def format(self, reply: Reply) -> str:
        blocks = [fence(call.arguments.get("content", ""), "python") for call in reply.calls]
        return "\n".join(filter(None, [reply.text, *blocks]))


def fence(code: str, language: str = "") -> str:
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{ticks}{language}\n{_ended(code)}{ticks}"


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"
