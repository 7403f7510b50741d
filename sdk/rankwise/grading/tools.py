"""The agentic grader's tools, and the two syntaxes in which it may call them.

A fine-tuned grader has learned these very words, so change them with care.
"""

import re

from rankwise.agent.syntax import CommandSyntax, TemplateSyntax
from rankwise.agent.tools import Tool
from rankwise.records import ToolCall

_CANDIDATE = "A candidate such as P1, or repo for the code before any patch."

SUBMIT = Tool("submit", "Hand in your answer.", {"answer": "The whole answer, in the form that was asked for."})
TOOLS = (
    Tool("list", "List a folder.", {"path": "The folder, or . for the top."}),
    Tool("read", "Show a file.", {"path": "The file's path. Add :LINE to start further down."}),
    Tool("search", "Find lines that hold some text.", {"path": "A file, a folder or .", "text": "Literal text."}),
    Tool("compare", "Show how two candidates differ.", {"first": _CANDIDATE, "second": _CANDIDATE}),
    Tool("run", "Run a shell command in a fresh copy of a tree.", {"candidate": _CANDIDATE, "command": "The command."}),
    Tool("test", "Run the task's tests on a tree.", {"candidate": _CANDIDATE}),
    SUBMIT,
)

# The tags that chat templates put around a call, and then JSON or XML. In GLM's form, the tool's name follows the tag.
_BARE_CALL = re.compile(
    r"\s*(<\S*(tool_call|python_tag)\S*?>|\[TOOL_CALLS\])?\s*((\[\s*)?\{|<function=|<invoke )|\s*<tool_call>\s*\w"
)


class GraderTemplateSyntax(TemplateSyntax):
    tools = TOOLS
    final_tool = SUBMIT
    instructions = "Use the tools, and end by calling submit."
    reminder = "Call a tool. Only an answer that is passed to submit counts."


class GraderCommandSyntax(CommandSyntax):
    tools = TOOLS
    final_tool = SUBMIT
    instructions = (
        "Give one command per reply:\n/list PATH\n/read PATH[:LINE]\n/search PATH TEXT\n/compare P1 P2\n"
        "/run P1 COMMAND\n/test P1\n/submit, then your answer"
    )
    reminder = "Reply with a command, such as /read facts.txt, or /submit and your answer."

    def _arguments(self, name: str, argument: str, content: str) -> dict[str, str]:
        names = next((list(tool.parameters) for tool in TOOLS if tool.name == name), [])
        text = argument
        if name == "submit" or (name == "run" and len(argument.split()) < 2):  # It goes on below the command.
            text = f"{argument}\n{content}".strip()
        elif name == "list" and not argument:
            text = "."
        return dict(zip(names, text.split(maxsplit=len(names) - 1), strict=False))

    def _format_call(self, call: ToolCall) -> str:
        names = next((tool.parameters for tool in TOOLS if tool.name == call.name), call.arguments)
        values = [call.arguments[name] for name in names if name in call.arguments]
        separator = "\n" if call.name == "submit" or (values and "\n" in values[-1]) else " "
        return separator.join([" ".join([f"/{call.name}", *values[:-1]]), *values[-1:]])


def is_bare_call(text: str) -> bool:
    """Whether a reply opens with a call that the server left in the text. One that it quotes later does not count."""
    return bool(_BARE_CALL.match(text))
