"""One session of the agentic grader: its model calls tools on the workspace until it submits a valid answer."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from rankwise.agent.loop import Conversation, run_agent
from rankwise.agent.tools import misuse, shorten
from rankwise.diffs import apply_hunks, difference, hunks_of
from rankwise.errors import AnswerError, WorkspaceError
from rankwise.grading.agentic.workspace import GraderWorkspace, fenced
from rankwise.grading.protocol import Evidence
from rankwise.grading.tools import SUBMIT, TOOLS
from rankwise.records import Fault, Files, Message, StopReason, ToolCall, ToolResult, Transcript
from rankwise.settings import GraderConfig

MAX_SUBMISSIONS = 2  # An answer, and one repair.
MAX_MATCH_CHARS = 200  # Of each line that a search shows.

_LIMITS: dict[StopReason, str] = {
    "turn_limit": "It used up grader.max_turns",
    "token_limit": "It ran out of tokens (grader.max_turn_tokens, grader.max_tokens or the model's context)",
    "prompt_too_long": "Its prompt does not fit in grader.max_tokens or the model's context",
    "time_limit": "It used up grader.max_seconds",
}

Answer = TypeVar("Answer")


class GradingSession(Conversation, Protocol):
    @property
    def prompt(self) -> tuple[Message, ...]: ...

    @property
    def context_tokens(self) -> int: ...

    @property
    def fault(self) -> str:
        """Why the model could not be asked, if that is what ended the conversation."""

    @property
    def fault_kind(self) -> Fault: ...


class GraderModel(Protocol):
    def open_session(self, system_prompt: str, opening: str, seed: int) -> GradingSession: ...


@dataclass(frozen=True)
class SessionResult(Generic[Answer]):
    answer: Answer | None
    error: str  # Why there is no answer.
    fault: Fault
    transcript: Transcript


async def run_session(
    session: GradingSession, tools: "ToolRunner[Answer]", config: GraderConfig
) -> SessionResult[Answer]:
    episode = await run_agent(session, tools.use, SUBMIT.name, config.max_turns, config.max_seconds, MAX_SUBMISSIONS)
    transcript = Transcript(
        aliases={alias: rollout.id for alias, rollout in tools.workspace.candidates.items()},
        prompt=session.prompt,
        turns=episode.turns,
        stop_reason="error" if session.fault else episode.stop_reason,
        context_tokens=session.context_tokens,
    )
    if tools.answer is not None:
        error = ""
    elif episode.stop_reason == "submitted":
        error = f"The grader's answer was still not valid after one repair. {tools.refusal}"
    elif session.fault:
        error = session.fault
    else:
        error = f"The grader gave no valid answer. {_LIMITS[episode.stop_reason]}."
        if session.context_tokens:
            error += f" The conversation has {session.context_tokens:,} tokens."
    return SessionResult(tools.answer, error, session.fault_kind, transcript)


class ToolRunner(Generic[Answer]):
    """Carries out the grader's tool calls. Everything that comes out of the workspace is fenced as data.

    `read_answer` gets what was submitted and the number of commands run so far. It raises AnswerError.
    """

    def __init__(
        self,
        workspace: GraderWorkspace,
        evidence: Evidence | None,
        read_answer: Callable[[str, int], Answer],
        limit: int,
    ) -> None:
        self.workspace = workspace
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
            output = f"Error: {shorten(str(error), self._limit)}"
            if call.name == "submit":
                self.refusal = str(error)
                output += " Submit the whole answer again."
            return ToolResult(call=call, output=output, ok=False)

    async def _carry_out(self, call: ToolCall, seconds_left: float) -> str:
        if fault := misuse(call, TOOLS):
            raise WorkspaceError(fault)

        match call.name, call.arguments:
            case "list", {"path": path}:
                return self._as_data(self._list(path))
            case "read", {"path": path}:
                return self._read(path)
            case "search", {"path": path, "text": text}:
                return self._as_data(self._search(path, text) or "No line holds that text.")
            case "compare", {"first": first, "second": second}:
                repository = self._evidence.task.repository if self._evidence else None
                patch = difference(repository, self._patch(first), self._patch(second))
                return self._as_data(patch or "They are the same.")
            case "run", {"candidate": candidate, "command": command}:
                return self._as_command_output(
                    await self._require_evidence().run(self._tree(candidate), command, seconds_left)
                )
            case "test", {"candidate": candidate}:
                return self._as_command_output(await self._require_evidence().test(self._tree(candidate)))
        self.answer = self._read_answer(call.arguments["answer"], self._commands)
        return "Accepted."

    def _list(self, path: str) -> str:
        start = len(folder) + 1 if (folder := _normalised(path)) else 0
        entries = ("".join(name[start:].partition("/")[:2]) or name for name in self._files_under(path))
        return "\n".join(dict.fromkeys(entries))

    def _read(self, path: str) -> str:
        name, start = _normalised(path), 1
        if name not in self.workspace.files and (numbered := re.fullmatch(r"(.*):(\d{1,9})", name)):
            name, start = numbered[1], max(1, int(numbered[2]))
        name = name if name in self.workspace.files else f"repo/{name}"  # As the statement and the patches write it.
        if name not in self.workspace.files:
            raise WorkspaceError("no such file. List a folder to see its files.")
        text = "\n".join(self.workspace.files[name].split("\n")[start - 1 :])
        if len(text) <= self._limit:
            return fenced(text)
        shown = text[: self._limit].rpartition("\n")[0] or text[: self._limit]
        following = start + shown.count("\n") + 1
        return f"{fenced(shown)}\nThere is more. Add :{following} to the path to read on."

    def _search(self, path: str, text: str) -> str:
        return "\n".join(
            f"{name}:{number}: {line.strip()[:MAX_MATCH_CHARS]}"
            for name, content in self._files_under(path).items()
            for number, line in enumerate(content.split("\n"), 1)
            if text.casefold() in line.casefold()
        )

    def _files_under(self, path: str) -> Files:
        prefix = f"{folder}/" if (folder := _normalised(path)) else ""
        if found := {name: text for name, text in self.workspace.files.items() if f"{name}/".startswith(prefix)}:
            return found
        raise WorkspaceError("no such file or folder. List . to see the top.")

    def _tree(self, candidate: str) -> Files:
        return apply_hunks(self._require_evidence().task.repository, hunks_of(self._patch(candidate)))

    def _patch(self, candidate: str) -> str:
        if (alias := candidate.strip(" /").upper()) == "REPO":
            return ""
        if rollout := self.workspace.candidates.get(alias):
            return rollout.patch
        raise WorkspaceError(f"no such candidate. Use {', '.join(self.workspace.candidates)} or repo.")

    def _require_evidence(self) -> Evidence:
        if self._evidence is None:
            raise WorkspaceError("these rollouts came without their repository, so nothing can be run.")
        return self._evidence

    def _as_command_output(self, output: str) -> str:
        self._commands += 1
        return f"Command {self._commands}:\n{self._as_data(output)}"

    def _as_data(self, output: str) -> str:
        return fenced(shorten(output, self._limit))


def _normalised(path: str) -> str:
    """The path from the top of the workspace. The top itself is the empty path."""
    return posixpath.normpath(f"/{path.strip()}").lstrip("/")
