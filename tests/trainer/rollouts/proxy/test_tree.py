"""Agents that retry, compact, rewrite and branch, against a twin that knows where each of their messages came from."""

import asyncio
import json
import random
from dataclasses import dataclass, replace
from itertools import count, groupby

import pytest

from tests.outside import BASH, LS, TOOLS_TEMPLATE, Line, assistant, result, system, user
from tests.tokens import tokens_of
from trainer.rollouts.proxy.exchanges import ChatMessage


@dataclass(frozen=True)
class Entry:
    message: ChatMessage
    ids: tuple = ()  # Of a reply that is still as it was sampled.


def twin_prompt(line, history):
    ids, text = [], ""
    for role, run in groupby(history, key=lambda entry: entry.message.role):
        entries = list(run)
        if entries[0].ids:
            ids += [*line.chat.encode(f"{text}<|start|>assistant\n"), *entries[0].ids]
            text = "\n"
        elif role == "user":
            text += "<|start|>user\n" + "\n\n".join(entry.message.text for entry in entries) + "<|end|>\n"
        else:
            text += "".join(f"<|start|>{role}\n{entry.message.text}<|end|>\n" for entry in entries)
    return (*ids, *line.chat.encode(f"{text}<|start|>assistant\n"))


def as_a_client_sends(rng, history):
    salt, messages = rng.choice(["", "new"]), []
    for entry in history:
        one = entry.message
        calls = tuple(
            replace(call, id=salt + call.id, arguments=dict(reversed(call.arguments.items()))) for call in one.calls
        )
        one = replace(one, calls=calls, call_id=one.call_id and salt + one.call_id)
        if entry.ids:
            inline = f"<think>{one.reasoning}</think>\n{one.text}" if one.reasoning else one.text
            messages += rng.choice(
                [
                    [one],
                    [replace(one, text=one.text.strip(), reasoning="")],
                    [replace(one, text=inline, reasoning="")],
                    [replace(one, calls=()), assistant("", *calls)],
                ]
            )
        elif messages and messages[-1].role == one.role == "user" and rng.random() < 0.5:
            messages[-1] = user(f"{messages[-1].text}\n\n{one.text}")
        else:
            messages.append(one)
    return messages


def changed(rng, history, fresh):
    replies = [place for place, entry in enumerate(history) if entry.message.role == "assistant"]
    others = [place for place in range(len(history)) if place not in replies]
    change = rng.choice(["none", "none", "none", "retry", "compact", "rewrite", "edit", "start"]) if replies else "none"
    if change == "retry":
        return history[: rng.choice(replies)]
    if change == "compact":
        return [history[0], Entry(user(f"Summary {next(fresh)}")), *history[rng.choice(replies) :]]
    if change == "start":
        return [Entry(system("Help.")), Entry(user(f"Part {next(fresh)}"))]
    editable = [place for place in replies if not history[place].message.calls]
    if change == "rewrite" or (change == "edit" and editable):
        place = rng.choice(others if change == "rewrite" else editable)
        rewritten = replace(history[place].message, text=f"Elided {next(fresh)}", reasoning="")
        return [*history[:place], Entry(rewritten), *history[place + 1 :]]
    return history


async def play(line, rng):
    """Returns each turn's history, prompt and reply, in the order in which they were recorded."""
    fresh, turns = count(), []
    header = twin_header(line)

    async def agent(history):
        for _ in range(rng.randint(2, 7)):
            history, number = changed(rng, history, fresh), next(fresh)
            written = {"name": "bash", "arguments": {"command": f"cat {number}", "seconds": 1}}
            call = f"<call>{json.dumps(written)}</call>"
            says = rng.choice(["", f"<think>\nHm {number}\n</think>\n\n"]) + rng.choice(
                [f" Step {number} \n", f"Step {number}\n{call}", call + call]
            )
            line.replies.append(says)
            asking = asyncio.ensure_future(line.complete(*as_a_client_sends(rng, history), tools=(BASH,)))
            if rng.random() < 0.15:
                while says in line.replies:
                    await asyncio.sleep(0)
                if asking.cancel():
                    await asyncio.wait([asking])
                if any(turn.text == says for turn in line.account.turns):  # It was whole before the client left.
                    turns.append((history, header + twin_prompt(line, history), Entry(None, line.spelled(says))))
                continue
            reply = Entry((await asking).message, line.spelled(says))
            turns.append((history, header + twin_prompt(line, history), reply))
            answers = [result(call, f"Output {next(fresh)}") for call in reply.message.calls]
            answers += [user(f"Note {next(fresh)}") for _ in range(rng.randint(not answers, 2))]
            history = [*history, reply, *map(Entry, answers)]

    start = [Entry(system("Work.")), Entry(user("Fix it."))]
    await asyncio.gather(*(agent(start) for _ in range(rng.randint(1, 3))))
    order = [line.tokens.ids[start:end] for start, end in line.tokens.spans]
    return sorted(turns, key=lambda turn: order.index(turn[2].ids))


def twin_header(line):
    function = {"name": BASH.name, "description": BASH.description, "parameters": BASH.parameters}
    return tuple(
        line.chat.encode(f"<|start|>tools\n{json.dumps([{'type': 'function', 'function': function}])}<|end|>\n")
    )


def test_every_prompt_fork_and_token_equals_the_twins():
    line, forks = Line(TOOLS_TEMPLATE, max_turns=99, max_tokens=9999), 0
    for seed in range(120):
        with line.opened():
            turns = asyncio.run(play(line, random.Random(seed)))
        sampled = [(prompt, reply.ids, [-token / 1000 for token in reply.ids]) for _, prompt, reply in turns]
        assert line.tokens.model_copy(update={"texts": ()}) == tokens_of(*sampled), seed
        assert len({request.seed for request in line.requests}) == len(line.requests), seed

        for number, ((history, _, reply), turn) in enumerate(zip(turns, line.account.turns, strict=True), 1):
            held = [
                (len(old), n) for n, (old, _, said) in enumerate(turns, 1) if history[: len(old) + 1] == [*old, said]
            ]
            length, after = max(held, default=(-1, 0))
            goes_on = after == number - 1 and all(one.message.role != "assistant" for one in history[length + 1 :])
            assert (turn.fork and turn.fork.after) == (None if goes_on or number == 1 else after), seed
            assert turn.tokens == len(reply.ids), seed
            forks += bool(turn.fork)
    assert forks > 200


@pytest.mark.parametrize(
    ("earlier", "forks"),
    [
        (["a = 1", "  b = 2"], False),
        (["a = 1\n  b = 2\n"], False),
        (["a", "= 1 b = 2"], False),
        (["a  = 1", "b = 2"], True),
        (["a = 1"], True),
        (["a = 1", "b = 2", "c"], True),
    ],
)
def test_only_whitespace_where_messages_are_divided_is_forgiven(open_line, earlier, forks):
    line = open_line()
    reply = line.ask(user("a = 1"), user("b = 2")).message
    line.ask(*map(user, earlier), reply, user("Go on."))
    assert bool(line.tokens.forks) == forks


@pytest.mark.parametrize("change", [{"arguments": {"command": "pwd"}}, {"name": "sh"}])
def test_a_changed_call_is_shown_as_the_agent_sent_it(open_line, change):
    line = open_line(TOOLS_TEMPLATE)
    (call,) = line.ask(user("Go."), says=LS, tools=(BASH,)).message.calls
    line.ask(user("Go."), assistant("", call := replace(call, **change)), result(call, "a.py"), tools=(BASH,))
    assert json.dumps({"name": call.name, "arguments": call.arguments}) in line.prompt
    assert line.account.turns[1].fork.after == 0


def test_other_tools_make_another_prompt(open_line):
    line = open_line(TOOLS_TEMPLATE)
    reply = line.ask(user("Go."), tools=(BASH,)).message
    line.ask(user("Go."), reply, user("More."), tools=(replace(BASH, description="Now another."),))
    assert "Now another." in line.prompt
    assert len(line.tokens.segments) == 2


def test_of_two_equal_replies_the_one_whose_call_id_came_back_goes_on(open_line):
    line = open_line(TOOLS_TEMPLATE)
    first, _ = (line.ask(user("Go."), says=f"<think>{idea}</think>{LS}", tools=(BASH,)).message for idea in "XY")
    line.ask(user("Go."), replace(first, reasoning=""), result(first.calls[0], "a.py"), tools=(BASH,))
    assert "<think>X</think>" in line.prompt
    assert [turn.results[0].output for turn in line.account.turns[:2]] == ["a.py", ""]


def test_a_repeated_reply_keeps_its_own_answer_when_the_history_is_rewritten(open_line):
    line, history = open_line(), []
    for number in range(3):
        history += [line.ask(user(f"Round {number}"), *history, says="Again").message, user(f"Answer {number}")]
    assert [turn.feedback for turn in line.account.turns] == ["Answer 0", "Answer 1", ""]
