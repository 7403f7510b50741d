"""One conversation of the agentic grader, from its brief to its answer, in the loop that also serves the policy."""

from typing import Any, Protocol

from rankwise.agent.loop import Conversation, Episode, run_agent
from rankwise.grading.agentic.inspection import Inspection
from rankwise.grading.tools import SUBMIT
from rankwise.records import Fault, Message, StopReason, Transcript
from rankwise.settings import GraderConfig

SUBMISSIONS = 2  # An answer, and one repair.

_LIMITS: dict[StopReason, str] = {
    "turn_limit": "It used up grader.max_turns",
    "token_limit": "It ran out of tokens (grader.max_turn_tokens, grader.max_tokens or the model's context)",
    "prompt_too_long": "Its prompt does not fit in grader.max_tokens or the model's context",
    "time_limit": "It used up grader.max_seconds",
}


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


class Model(Protocol):
    def open_session(self, brief: str, opening: str, seed: int) -> GradingSession: ...


async def run_session(sitting: GradingSession, inspection: Inspection[Any], config: GraderConfig) -> Episode:
    return await run_agent(sitting, inspection.use, SUBMIT.name, config.max_turns, config.max_seconds, SUBMISSIONS)


def transcribe(sitting: GradingSession, inspection: Inspection[Any], episode: Episode) -> Transcript:
    return Transcript(
        aliases={alias: rollout.id for alias, rollout in inspection.dossier.candidates.items()},
        prompt=sitting.prompt,
        turns=episode.turns,
        stop_reason="error" if sitting.fault else episode.stop_reason,
        context_tokens=sitting.context_tokens,
    )


def explain_no_answer(sitting: GradingSession, inspection: Inspection[Any], episode: Episode) -> str:
    if episode.stop_reason == "submitted":
        return f"The grader's answer was still not valid after one repair. {inspection.refusal}"
    size = f" The conversation has {sitting.context_tokens:,} tokens." * bool(sitting.context_tokens)
    return sitting.fault or f"The grader gave no valid answer. {_LIMITS[episode.stop_reason]}.{size}"
