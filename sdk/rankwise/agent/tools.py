"""The tools that a policy can call. Descriptions are short, because every prompt pays for them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rankwise.records import UNPARSED, Task, ToolCall


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, str] = field(default_factory=dict)  # With their descriptions.
    optional: tuple[str, ...] = ()
    integers: tuple[str, ...] = ()  # The others are strings.

    @property
    def required(self) -> list[str]:
        return [name for name in self.parameters if name not in self.optional]

    def given(self, call: ToolCall) -> dict[str, str]:
        """The call's arguments, without the optional ones that it leaves blank or sets to null."""
        return {
            name: value
            for name, value in call.arguments.items()
            if name not in self.optional or value.strip() not in ("", "null", "None")
        }

    @property
    def schema(self) -> dict[str, Any]:
        """As chat templates and OpenAI's API take it."""
        properties = {
            name: {"type": "integer" if name in self.integers else "string", "description": text}
            for name, text in self.parameters.items()
        }
        parameters = {"type": "object", "properties": properties, "required": self.required}
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.description, "parameters": parameters},
        }


def misuse(call: ToolCall, tools: Sequence[Tool]) -> str:
    """What to tell a model whose call fits none of these tools, or "" if it fits one."""
    tool = next((tool for tool in tools if tool.name == call.name), None)
    if tool is None:
        return f"no such tool. Use {', '.join(tool.name for tool in tools)}."
    if UNPARSED in call.arguments:
        return "the arguments are not a valid JSON object."
    if missing := [name for name in tool.required if name not in call.arguments]:
        return f"{tool.name} needs {' and '.join(missing)}."
    given = tool.given(call)
    if tool.optional and not given.keys() <= tool.parameters.keys():  # It would pass for one that was left out.
        return f"{tool.name} takes only {', '.join(tool.parameters)}."
    wrong = [name for name in tool.integers if name in given and integer(given[name]) is None]
    return f"{wrong[0]} must be a whole number." if wrong else ""


def integer(argument: str) -> int | None:
    """A call holds every argument as text, whether the model wrote 12, 12.0 or "12"."""
    found = re.fullmatch(r"""\s*["']?(-?[0-9]{1,12})(\.0*)?["']?\s*""", argument)
    return int(found[1]) if found else None


READ = Tool("read", "Show a file.", {"path": "The file's path."})
EDIT = Tool(
    "edit",
    "Replace text that occurs once in a file.",
    {"path": "The file's path.", "old": "The exact text to replace. Empty to append.", "new": "The new text."},
)
WRITE = Tool("write", "Create or overwrite a file.", {"path": "The file's path.", "content": "The whole file."})
RUN = Tool("run", "Run a shell command in the repository.", {"command": "The command."})
TEST = Tool("test", "Run the visible tests.")
SUBMIT = Tool("submit", "Hand in the repository as it stands.")
ANSWER = Tool("answer", "Hand in a new version of the task's file.", {"content": "The whole file."})

MULTI_TURN_TOOLS = (READ, EDIT, WRITE, RUN, TEST, SUBMIT)

READ_LINES = Tool(
    "read",
    "Show a file, or some of its lines.",
    {"path": "The file's path.", "start_line": "The first line, counted from 1.", "end_line": "The last line."},
    optional=("start_line", "end_line"),
    integers=("start_line", "end_line"),
)
SEARCH = Tool(
    "search",
    "Find the lines that hold some text.",
    {"text": "Literal text, not a pattern.", "path": "Only in this file or folder, or in files such as *.py."},
    optional=("path",),
)
TEST_CHOSEN = Tool(
    "test",
    "Run the repository's tests, or some of them.",
    {"path": "Only those in this file or folder.", "name": "Only those with this name."},
    optional=("path", "name"),
)
REPOSITORY_TOOLS = (SEARCH, READ_LINES, EDIT, WRITE, RUN, TEST_CHOSEN, SUBMIT)


def tools_for(task: Task) -> tuple[Tool, ...]:
    if task.harbor:  # All of its tests are withheld.
        return tuple(tool for tool in REPOSITORY_TOOLS if tool is not TEST_CHOSEN)
    return REPOSITORY_TOOLS if task.repo else MULTI_TURN_TOOLS


def shorten(output: str, limit: int) -> str:
    if len(output) <= limit:
        return output
    return f"{output[: limit // 2]}\n[{len(output) - limit // 2 * 2} characters cut]\n{output[-(limit // 2) :]}"
