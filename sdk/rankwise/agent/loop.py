"""The turn loop. It knows neither who replies nor what the tools do, so that it can serve a policy and a grader."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from rankwise.records import StopReason, ToolCall, ToolResult, Turn


@dataclass(frozen=True)
class Utterance:
    """What a model wrote in one turn, and what it meant."""

    text: str
    prose: str  # The part of `text` that is not a tool call.
    calls: tuple[ToolCall, ...]
    tokens: int
    cut_short: bool  # It met a token limit before its stop token.


class Conversation(Protocol):
    reminder: str  # What to tell a model that called no tool.

    async def reply(self, last: Turn | None) -> Utterance | None:
        """Shows the model the results of its last turn, and returns its next turn. None when its context is full."""


@dataclass(frozen=True)
class Episode:
    turns: tuple[Turn, ...]
    stop_reason: StopReason


async def run_agent(
    conversation: Conversation,
    use_tool: Callable[[ToolCall, float], Awaitable[ToolResult]],
    final_tool: str,
    max_turns: int,
    max_seconds: float,
    final_tries: float = math.inf,
    clock: Callable[[], float] = time.monotonic,
) -> Episode:
    """Take turns until `final_tool` is called successfully, or in vain in `final_tries` turns, or until a limit.

    `use_tool` is told how many seconds are left.
    """
    deadline = clock() + max_seconds
    turns: list[Turn] = []
    stop_reason: StopReason | None = None
    while stop_reason is None:
        said = await conversation.reply(turns[-1] if turns else None)
        if said is None:
            return Episode(tuple(turns), "token_limit" if turns else "prompt_too_long")

        results: list[ToolResult] = []
        submitted = False
        for call in said.calls:
            if submitted or (seconds_left := deadline - clock()) <= 0:
                break
            results.append(await use_tool(call, seconds_left))
            submitted = call.name == final_tool and results[-1].ok
        if any(result.call.name == final_tool for result in results):
            final_tries -= 1  # Once a turn, since the model sees a refusal only in the next.

        if said.cut_short:
            stop_reason = "token_limit"
        elif submitted or final_tries == 0:
            stop_reason = "submitted"
        elif clock() >= deadline:
            stop_reason = "time_limit"
        elif len(turns) + 1 >= max_turns:
            stop_reason = "turn_limit"
        feedback = "" if said.calls or stop_reason else conversation.reminder
        turns.append(
            Turn(text=said.text, prose=said.prose, results=tuple(results), feedback=feedback, tokens=said.tokens)
        )
    return Episode(tuple(turns), stop_reason)
