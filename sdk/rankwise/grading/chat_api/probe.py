"""The dashboard's endpoint test: two turns of a grader's conversation, through the code that grading uses."""

import asyncio
import re
import time
from contextlib import aclosing
from dataclasses import dataclass

from rankwise.endpoints import Address
from rankwise.errors import EndpointError
from rankwise.grading.chat_api.chat import Chat
from rankwise.grading.chat_api.client import ChatClient
from rankwise.grading.chat_api.faults import MAX_QUOTE, ChatError
from rankwise.grading.chat_api.replies import Completion
from rankwise.grading.chat_api.served_model import ServedModel
from rankwise.grading.tools import TOOLS, is_bare_call
from rankwise.settings import GraderConfig, GradingConfig

PROBE_SECONDS = 120
LISTING_SECONDS = 20

_FILE_TOKENS = 4200  # More than the 4,096 that Ollama allows on a small GPU.
_SYSTEM_PROMPT = "You are checking that your tools work. Your one file is facts.txt."
_OPENING = "Read facts.txt. Then submit the name of the best patch, which that file gives."
_FILLER = "This line is here to make the file long.\n"  # Ten tokens or more.
_FACT = "The best patch is P2."
_COMMAND = re.compile(rf"^ */({'|'.join(tool.name for tool in TOOLS)})\b", re.MULTILINE)


@dataclass(frozen=True)
class Report:
    summary: str = ""
    warnings: tuple[str, ...] = ()  # Grading would run, and is likely to fall back.


async def probe(address: Address, config: GraderConfig) -> Report:
    """Without a model's name, it takes the server's only model. A failure is an EndpointError that names the turn."""
    if not config.model:
        async with aclosing(ChatClient(address, LISTING_SECONDS, retries=0)) as client:
            names = await client.models()
        if len(names) != 1:
            listed = ", ".join(names)[:MAX_QUOTE]
            return Report(warnings=(f"The endpoint lists {len(names)} models. Name one to test it: {listed}",))
        config = config.model_copy(update={"model": names[0][:MAX_QUOTE]})
    model = ServedModel(address, config, GradingConfig(request_seconds=PROBE_SECONDS, retries=0))
    async with aclosing(model.client):
        return await _converse(model)


async def _converse(model: ServedModel) -> Report:
    config, started = model.config, time.monotonic()
    chat = Chat(model, f"{_SYSTEM_PROMPT}\n{config.guidance}".strip(), _OPENING)
    size = min(_FILE_TOKENS, config.max_tokens // 2)
    turns: list[Completion] = []
    warnings = []

    async def take_two_turns() -> None:
        turns.append(await chat.ask())
        file = _FILLER * (size // 10) + _FACT
        if not _made_call(turns[0], chat):
            file += f"\n{chat.syntax.reminder}"
        chat.answer([file, *["Not run."] * (len(turns[0].message.tool_calls or ()) - 1)])
        try:
            turns.append(await chat.ask())
        except ChatError as fault:
            if fault.kind != "overflow":
                raise
            warnings.append(f"A file of about {size:,} tokens does not fit, so the grader can read little. {fault}")
            chat.shrink(_FACT)
            turns.append(await chat.ask())

    try:
        await asyncio.wait_for(take_two_turns(), PROBE_SECONDS)
    except asyncio.TimeoutError:
        message = f"The test gave up after {PROBE_SECONDS} s, in the {'second' if turns else 'first'} turn."
        if turns:
            message += f" It holds a file of about {size:,} tokens, which a slow model may need longer to read."
        raise EndpointError(message) from None
    except ChatError as fault:
        raise EndpointError(f"The {'second' if turns else 'first'} turn failed. {fault}") from None

    if any(turn.cut_short for turn in turns):
        limit = config.max_turn_tokens
        warnings.append(f"It ran out of tokens in a turn. Raise grader.max_turn_tokens from {limit:,}.")
    elif not any(_made_call(turn, chat) for turn in turns):
        wrote = " ".join(turns[0].message.text.split())[:MAX_QUOTE]
        warnings.append(f'It called no tool in either turn, so it is unlikely to give a verdict. It wrote: "{wrote}"')
    how = ", with tool calls" if any(turn.message.tool_calls for turn in turns) else ""
    summary = f"{config.model} answered in {time.monotonic() - started:.1f} s over two turns{how}."
    return Report(" ".join([summary, *model.notes]), tuple(warnings))


def _made_call(turn: Completion, chat: Chat) -> bool:
    text = turn.message.text
    return bool(turn.message.tool_calls or is_bare_call(text) or (not chat.has_tools and _COMMAND.search(text)))
