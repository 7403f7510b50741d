"""Carries out the agentic grader's tool calls. All that comes out of the workspace is fenced as data."""

import posixpath
import re
from collections.abc import Callable
from typing import Generic, TypeVar

from rankwise.agent.tools import misuse, shorten
from rankwise.diffs import apply_hunks, difference, hunks_of
from rankwise.errors import AnswerError, WorkspaceError
from rankwise.grading.agentic.dossier import Dossier, fenced
from rankwise.grading.facts import Evidence
from rankwise.grading.tools import TOOLS
from rankwise.records import Files, ToolCall, ToolResult

MAX_MATCH_CHARS = 200

Answer = TypeVar("Answer")


class Inspection(Generic[Answer]):
    """`read_answer` gets what was submitted and the number of commands run so far. It raises AnswerError."""

    def __init__(
        self, dossier: Dossier, evidence: Evidence | None, read_answer: Callable[[str, int], Answer], limit: int
    ) -> None:
        self.dossier = dossier
        self.answer: Answer | None = None
        self.refusal = ""  # Why the last answer was not taken.
        self._evidence = evidence
        self._read_answer = read_answer
        self._limit = limit  # Characters of one output.
        self._commands = 0

    async def use(self, call: ToolCall, seconds_left: float) -> ToolResult:
        try:
            return ToolResult(call=call, output=await self._carry_out(call, seconds_left), ok=True)
        except (AnswerError, WorkspaceError) as error:
            if call.name == "submit":
                self.refusal = str(error)
            advice = " Submit the whole answer again." if call.name == "submit" else ""
            return ToolResult(call=call, output=f"Error: {shorten(str(error), self._limit)}{advice}", ok=False)

    async def _carry_out(self, call: ToolCall, seconds_left: float) -> str:
        if fault := misuse(call, TOOLS):
            raise WorkspaceError(fault)

        match call.name, call.arguments:
            case "list", {"path": path}:
                return self._cut(self._list(path))
            case "read", {"path": path}:
                return self._read(path)
            case "search", {"path": path, "text": text}:
                return self._cut(self._search(path, text) or "No line holds that text.")
            case "compare", {"first": first, "second": second}:
                repository = self._evidence.task.repository if self._evidence else None
                return self._cut(
                    difference(repository, self._patch(first), self._patch(second)) or "They are the same."
                )
            case "run", {"candidate": candidate, "command": command}:
                return self._numbered(await self._runnable().run(self._tree(candidate), command, seconds_left))
            case "test", {"candidate": candidate}:
                return self._numbered(await self._runnable().test(self._tree(candidate)))
        self.answer = self._read_answer(call.arguments["answer"], self._commands)
        return "Accepted."

    def _list(self, path: str) -> str:
        start = len(folder) + 1 if (folder := _normal(path)) else 0
        entries = ("".join(name[start:].partition("/")[:2]) or name for name in self._under(path))
        return "\n".join(dict.fromkeys(entries))

    def _read(self, path: str) -> str:
        name, start = _normal(path), 1
        if name not in self.dossier.files and (numbered := re.fullmatch(r"(.*):(\d{1,9})", name)):
            name, start = numbered[1], max(1, int(numbered[2]))
        name = name if name in self.dossier.files else f"repo/{name}"  # As the statement and the patches spell it.
        if name not in self.dossier.files:
            raise WorkspaceError("no such file. List a folder to see its files.")
        text = "\n".join(self.dossier.files[name].split("\n")[start - 1 :])
        if len(text) <= self._limit:
            return fenced(text)
        shown = text[: self._limit].rpartition("\n")[0] or text[: self._limit]
        following = start + shown.count("\n") + 1
        return f"{fenced(shown)}\nThere is more. Add :{following} to the path to read on."

    def _search(self, path: str, text: str) -> str:
        return "\n".join(
            f"{name}:{number}: {line.strip()[:MAX_MATCH_CHARS]}"
            for name, content in self._under(path).items()
            for number, line in enumerate(content.split("\n"), 1)
            if text.casefold() in line.casefold()
        )

    def _under(self, path: str) -> Files:
        prefix = f"{folder}/" if (folder := _normal(path)) else ""
        if found := {name: text for name, text in self.dossier.files.items() if f"{name}/".startswith(prefix)}:
            return found
        raise WorkspaceError("no such file or folder. List . to see the top.")

    def _tree(self, candidate: str) -> Files:
        return apply_hunks(self._runnable().task.repository, hunks_of(self._patch(candidate)))

    def _patch(self, candidate: str) -> str:
        if (alias := candidate.strip(" /").upper()) == "REPO":
            return ""
        if rollout := self.dossier.candidates.get(alias):
            return rollout.patch
        raise WorkspaceError(f"no such candidate. Use {', '.join(self.dossier.candidates)} or repo.")

    def _runnable(self) -> Evidence:
        if self._evidence is None:
            raise WorkspaceError("these rollouts came without their repository, so nothing can be run.")
        return self._evidence

    def _numbered(self, output: str) -> str:
        self._commands += 1
        return f"Command {self._commands}:\n{self._cut(output)}"

    def _cut(self, output: str) -> str:
        return fenced(shorten(output, self._limit))


def _normal(path: str) -> str:
    """From the workspace's top, which is the empty path."""
    return posixpath.normpath(f"/{path.strip()}").lstrip("/")
