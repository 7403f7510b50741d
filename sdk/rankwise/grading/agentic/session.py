"""One session of the agentic grader: its model calls tools on the workspace until it submits a valid answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from rankwise.agent.loop import Conversation, run_agent
from rankwise.agent.tools import misuse, shorten
from rankwise.errors import AnswerError, WorkspaceError
from rankwise.grading.agentic.workspace import GraderWorkspace
from rankwise.grading.tools import SUBMIT, TOOLS
from rankwise.records import Fault, Message, StopReason, ToolCall, ToolResult, Transcript
from rankwise.settings import GraderConfig

MAX_SUBMISSIONS = 2  # An answer, and one repair.

_LIMITS: dict[StopReason, str] = {
    "turn_limit": "It used up grader.max_turns",
    "token_limit": "It ran out of tokens (grader.max_turn_tokens, grader.max_tokens or the model's context)",
    "prompt_too_long": "Its prompt does not fit in grader.max_tokens or the model's context",
    "time_limit": "It used up grader.max_seconds",
}

Answer = TypeVar("Answer")


class GradingSession(Conversation, Protocol):
    fault: str  # Why the model could not be asked, if that is what ended the conversation.
    fault_kind: Fault

    @property
    def prompt(self) -> tuple[Message, ...]: ...

    @property
    def context_tokens(self) -> int: ...


class GraderModel(Protocol):
    def open_session(self, system_prompt: str, opening: str, seed: int) -> GradingSession: ...


@dataclass(frozen=True)
class SessionResult(Generic[Answer]):
    answer: Answer | None
    error: str  # Why there is no answer.
    fault: Fault
    transcript: Transcript


async def run_session(
    session: GradingSession, workspace: GraderWorkspace, read_answer: Callable[[str, int], Answer], config: GraderConfig
) -> SessionResult[Answer]:
    """`read_answer` gets what was submitted and the number of commands run so far. It raises AnswerError."""
    answer: Answer | None = None
    refusal = ""  # Why the last answer was not taken.

    async def use(call: ToolCall, seconds_left: float) -> ToolResult:
        nonlocal answer, refusal
        try:
            if fault := misuse(call, TOOLS):
                raise WorkspaceError(fault)
            if call.name != SUBMIT.name:
                return ToolResult(call=call, output=await workspace.use(call, seconds_left), ok=True)
            answer = read_answer(call.arguments["answer"], workspace.commands)
            return ToolResult(call=call, output="Accepted.", ok=True)
        except (AnswerError, WorkspaceError) as error:
            output = f"Error: {shorten(str(error), config.max_output_chars)}"
            if call.name == SUBMIT.name:
                refusal = str(error)
                output += " Submit the whole answer again."
            return ToolResult(call=call, output=output, ok=False)

    episode = await run_agent(session, use, SUBMIT.name, config.max_turns, config.max_seconds, MAX_SUBMISSIONS)
    transcript = Transcript(
        aliases={alias: rollout.id for alias, rollout in workspace.candidates.items()},
        prompt=session.prompt,
        turns=episode.turns,
        stop_reason="error" if session.fault else episode.stop_reason,
        context_tokens=session.context_tokens,
    )
    if answer is not None:
        error = ""
    elif episode.stop_reason == "submitted":
        error = f"The grader's answer was still not valid after one repair. {refusal}"
    elif session.fault:
        error = session.fault
    else:
        error = f"The grader gave no valid answer. {_LIMITS[episode.stop_reason]}."
        if session.context_tokens:
            error += f" The conversation has {session.context_tokens:,} tokens."
    return SessionResult(answer, error, session.fault_kind, transcript)
