"""The tools that a policy can call. Descriptions are short, because every prompt pays for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rankwise.records import UNPARSED, ToolCall


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, str] = field(default_factory=dict)  # Each is a required string.

    @property
    def schema(self) -> dict[str, Any]:
        """As chat templates and OpenAI's API take it."""
        properties = {name: {"type": "string", "description": text} for name, text in self.parameters.items()}
        parameters = {"type": "object", "properties": properties, "required": list(properties)}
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
    missing = [name for name in tool.parameters if name not in call.arguments]
    return f"{tool.name} needs {' and '.join(missing)}." if missing else ""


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


def shorten(output: str, limit: int) -> str:
    if len(output) <= limit:
        return output
    return f"{output[: limit // 2]}\n[{len(output) - limit // 2 * 2} characters cut]\n{output[-(limit // 2) :]}"
