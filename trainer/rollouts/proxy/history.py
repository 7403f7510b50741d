"""Compares pieces of an agent's history, and forgives what clients do to a message that they send back."""

import json
import re
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import groupby

from rankwise.agent.syntax import CLOSING_TAG, OPENING_TAG, split_reasoning
from trainer.rollouts.proxy.exchanges import Call, ChatMessage

Passage = tuple[ChatMessage, ...]  # One reply, in any number of messages, or all the messages between two replies.

_OPENS_REASONING = re.compile(rf"\s*{OPENING_TAG}")
_TAG = re.compile(f"{OPENING_TAG}|{CLOSING_TAG}")


def passages_of(messages: Iterable[ChatMessage]) -> list[Passage]:
    return [tuple(run) for _, run in groupby(messages, key=lambda message: message.role == "assistant")]


def is_reply(passage: Passage) -> bool:
    return passage[0].role == "assistant"


def calls_in(passage: Passage) -> list[Call]:
    return [call for message in passage for call in message.calls]


def reasoning_in(passage: Passage) -> str:
    return "".join(message.reasoning for message in passage).strip()


def split_thought(text: str) -> tuple[str, str]:
    """The reasoning without its tags, and the rest. A closing tag alone is just text, as in a file's content."""
    if not _OPENS_REASONING.match(text):
        return "", text
    reasoning, rest = split_reasoning(text)
    return _TAG.sub("", reasoning).strip(), rest.lstrip("\n")


def is_same(known: Passage, sent: Passage) -> bool:
    """Whitespace counts, except around a message. Call ids do not count."""
    if known == sent:
        return True
    if is_reply(known) or is_reply(sent):
        return is_reply(known) == is_reply(sent) and (is_echo(known, sent) or is_echo(sent, known))
    ours, theirs = _by_role(known), _by_role(sent)
    return len(ours) == len(theirs) and all(
        role == other_role and _is_same_text(texts, other_texts)
        for (role, texts), (other_role, other_texts) in zip(ours, theirs, strict=True)
    )


def is_echo(reply: Passage, sent: Passage, stop: str = "") -> bool:
    """Clients drop a reply's reasoning or put it in its text, and some add the `stop` text at which it ended."""
    if reply == sent:
        return True
    ours, theirs = calls_in(reply), calls_in(sent)
    if not is_reply(sent) or len(ours) != len(theirs) or not all(map(_is_same_call, ours, theirs)):
        return False
    (thoughts, texts), (echoed_thoughts, echoed) = _words(reply), _words(sent)
    if any(echoed_thoughts) and not _is_same_text(thoughts, echoed_thoughts):
        return False
    return _is_same_text(texts, echoed) or _is_same_text([*texts, stop], echoed)


def fingerprint(reply: Passage, stop: str = "") -> str:
    """What a reply shares with its echoes, to look it up by."""
    calls = [(call.name, call.arguments) for call in calls_in(reply)]
    return "".join("".join([*_words(reply)[1], stop]).split()) + (json.dumps(calls, sort_keys=True) if calls else "")


def added_to(earlier: Passage, later: Passage) -> Passage:
    """The messages that follow all of `earlier`, if `later` starts with them."""
    return later[len(earlier) :] if is_same(earlier, later[: len(earlier)]) else ()


def pair_results(calls: Sequence[Call], answer: Passage) -> tuple[dict[int, str], list[str]]:
    """The output of each call that has one, by the call's place, and the texts that answer no call.

    A result belongs to the call with its id, or else to the first that has no result.
    """
    places = {call.id: place for place, call in reversed(list(enumerate(calls)))}
    outputs: dict[int, str] = {}
    texts = []
    for message in sorted(answer, key=lambda one: one.role != "tool" or one.call_id not in places):
        waiting = [place for place in (places.get(message.call_id), *range(len(calls))) if place not in outputs]
        if message.role == "tool" and (place := next((one for one in waiting if one is not None), None)) is not None:
            outputs[place] = message.text
        else:
            texts.append(message.text)
    return dict(sorted(outputs.items())), texts


def _words(reply: Passage) -> tuple[list[str], list[str]]:
    """Its pieces of reasoning, and of text."""
    thought, text = split_thought(reply[0].text)
    return [thought, *(one.reasoning for one in reply)], [text, *(one.text for one in reply[1:])]


def _is_same_call(known: Call, sent: Call) -> bool:
    """Not every protocol can carry arguments that are no object."""
    return known.name == sent.name and (known.arguments == sent.arguments or not isinstance(known.arguments, dict))


def _by_role(passage: Passage) -> list[tuple[str, list[str]]]:
    """Messages of one role may be merged or split, but each result of a call stands alone."""
    runs: list[tuple[str, list[str]]] = []
    for message in passage:
        if runs and runs[-1][0] == message.role != "tool":
            runs[-1][1].append(message.text)
        else:
            runs.append((message.role, [message.text]))
    return runs


def _is_same_text(first: list[str], second: list[str]) -> bool:
    """Whether both spell one text, but for whitespace where either is divided."""
    if first == second:
        return True
    ours, theirs = (deque(filter(None, map(str.strip, parts))) for parts in (first, second))
    while ours and theirs:
        if len(ours[0]) < len(theirs[0]):
            ours, theirs = theirs, ours
        longer, shorter = ours.popleft(), theirs.popleft()
        if not longer.startswith(shorter):
            return False
        if rest := longer[len(shorter) :].lstrip():
            ours.appendleft(rest)
    return not ours and not theirs
