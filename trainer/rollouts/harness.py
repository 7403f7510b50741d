"""The built-in harness: it carries out the policy's tool calls in a session, until the policy submits."""

import re
from dataclasses import dataclass

from rankwise.agent.loop import Episode, run_agent
from rankwise.agent.tools import ANSWER, Tool, misuse, shorten
from rankwise.errors import WorkspaceError
from rankwise.records import ToolCall, ToolResult
from trainer.config import AgentConfig
from trainer.environments.session import Diff, Session
from trainer.rollouts.conversation import SampledConversation
from trainer.verification.prepared import PreparedTask


async def work_on(
    prepared: PreparedTask, conversation: SampledConversation, limits: AgentConfig
) -> tuple[Episode, Diff]:
    """Returns what happened, and what it changed. The hidden tests play no part here."""
    syntax = conversation.syntax
    max_turns = 1 if syntax.final_tool is ANSWER else limits.max_turns
    async with prepared.session() as session:
        toolbox = Toolbox(syntax.tools, prepared, session, limits.max_output_chars)
        episode = await run_agent(conversation, toolbox.use, syntax.final_tool.name, max_turns, limits.max_seconds)
        return episode, await session.diff()


@dataclass(frozen=True)
class Toolbox:
    tools: tuple[Tool, ...]
    prepared: PreparedTask
    session: Session
    max_output_chars: int

    async def use(self, call: ToolCall, seconds_left: float) -> ToolResult:
        """A call that cannot be carried out is the model's mistake: it gets a message, not an exception."""
        try:
            output, ok = await self._carry_out(call, seconds_left), True
        except WorkspaceError as error:
            output, ok = f"Error: {error}", False
        return ToolResult(call=call, output=shorten(output, self.max_output_chars), ok=ok)

    async def _carry_out(self, call: ToolCall, seconds_left: float) -> str:
        if fault := misuse(call, self.tools):
            raise WorkspaceError(fault)

        session = self.session
        match call.name, call.arguments:
            case "read", {"path": path}:
                return await session.read(path) or "The file is empty."
            case "edit", {"path": path, "old": old, "new": new}:
                await session.write(path, replace_once(await session.read(path), old, new))
                return f"Edited {path}."
            case "write", {"path": path, "content": content}:
                await session.write(path, content)
                return f"Wrote {path}."
            case "answer", {"content": content} if target := self.prepared.task.target:
                await session.write(target, content)
            case "run", {"command": command}:
                return (await session.exec(command, seconds_left)).shown
            case "test", _:
                return (await self.prepared.visible_tests(await session.files())).output
        return "Done."


def replace_once(text: str, old: str, new: str) -> str:
    """Forgives what a model cannot see: Windows line endings, and a last line without an ending."""
    newline = "\r\n" if "\r\n" in text else "\n"
    old, new = (part.replace("\r\n", "\n").replace("\n", newline) for part in (old, new))
    if text and not text.endswith("\n") and (not old or (text + newline).endswith(old)):
        text += newline
    if not old:
        return text + new
    if old not in text and old.endswith(newline):  # The plain-text syntax ends every piece like a whole line.
        old, new = old.removesuffix(newline) or old, new.removesuffix(newline)
    places = [found.start() for found in re.finditer(f"(?={re.escape(old)})", text)]
    places = [place for place in places if place == 0 or text[place - 1] == "\n"] or places  # Whole lines come first.
    if len(places) != 1:
        raise WorkspaceError(f"the old text {'occurs more than once' if places else 'is not in the file'}.")
    return text[: places[0]] + new + text[places[0] + len(old) :]
