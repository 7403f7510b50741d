"""What all three protocols do alike, through the official clients, whole and streamed."""

import json
from dataclasses import dataclass

import anthropic
import openai
import pytest

from trainer.rollouts.proxy.exchanges import (
    Call,
    ChatMessage,
    ChatReply,
    InvalidRequestError,
    OverBudgetError,
    ToolSpec,
)
from trainer.rollouts.proxy.server import routes

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "additionalProperties": False}
BASH = {"name": "bash", "description": "Runs a command."}
SYSTEM, QUESTION = ChatMessage("system", "Be brief."), ChatMessage("user", "Fix it.")
CALLS = (Call("call_1", "bash", {"command": "echo 'é\u2028\n'", "n": 10**30}), Call("call_2", "bash", {}))
ERRORS = (openai.APIError, anthropic.APIError)


@dataclass
class Chat:
    served: object
    is_streamed: bool
    cut_short = "length"

    def ask(self, history, **options):
        """What to add to the history, the ending, and the tokens in and out."""
        messages = [{"role": "developer", "content": SYSTEM.text}, {"role": "user", "content": QUESTION.text}, *history]
        tool = {"type": "function", "function": BASH | {"parameters": SCHEMA}}
        options |= {"model": "any", "messages": messages, "tools": [tool], "max_completion_tokens": 50, "top_p": 0.1}
        if self.is_streamed:
            with self.served.openai.chat.completions.stream(
                **options, stream_options={"include_usage": True}
            ) as stream:
                try:
                    answer = stream.get_final_completion()
                except openai.LengthFinishReasonError as error:
                    answer = error.completion
        else:
            answer = self.served.openai.chat.completions.create(**options)
        choice, usage = answer.choices[0], answer.usage
        return [choice.message.to_dict()], choice.finish_reason, (usage.prompt_tokens, usage.completion_tokens)

    def results(self, outputs):
        return [{"role": "tool", "tool_call_id": call, "content": output} for call, output in outputs.items()]


class Responses(Chat):
    cut_short = "incomplete"

    def ask(self, history, **options):
        options |= {"instructions": SYSTEM.text, "input": [{"role": "user", "content": QUESTION.text}, *history]}
        options |= {"model": "any", "tools": [BASH | {"type": "function", "parameters": SCHEMA}]}
        if self.is_streamed:
            with self.served.openai.responses.stream(**options, max_output_tokens=50, store=False) as stream:
                answer = list(stream)[-1].response
        else:
            answer = self.served.openai.responses.create(**options, max_output_tokens=50, store=False)
        usage = answer.usage
        return [item.to_dict() for item in answer.output], answer.status, (usage.input_tokens, usage.output_tokens)

    def results(self, outputs):
        return [{"type": "function_call_output", "call_id": call, "output": text} for call, text in outputs.items()]


class Messages(Chat):
    cut_short = "max_tokens"

    def ask(self, history, **options):
        options |= {"system": SYSTEM.text, "messages": [{"role": "user", "content": QUESTION.text}, *history]}
        options |= {"model": "any", "tools": [BASH | {"input_schema": SCHEMA}], "thinking": {"type": "adaptive"}}
        if self.is_streamed:
            with self.served.anthropic.messages.stream(**options, max_tokens=50) as stream:
                answer = stream.get_final_message()
        else:
            answer = self.served.anthropic.messages.create(**options, max_tokens=50)
        tokens = answer.usage.input_tokens, answer.usage.output_tokens
        return [{"role": "assistant", "content": answer.content}], answer.stop_reason, tokens

    def results(self, outputs):
        blocks = [{"type": "tool_result", "tool_use_id": call, "content": text} for call, text in outputs.items()]
        return [{"role": "user", "content": blocks}] if blocks else []


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def is_streamed(request):
    return request.param


@pytest.fixture(params=[Chat, Responses, Messages])
def protocol(request):
    return request.param


@pytest.fixture
def agent(served, protocol, is_streamed):
    return protocol(served, is_streamed)


@pytest.mark.parametrize(
    "reply",
    [
        ChatMessage("assistant", " I look.\n", "It may be calc.py.", CALLS),
        ChatMessage("assistant", "", calls=CALLS[:1]),
        ChatMessage("assistant", "", "Only a thought."),
        ChatMessage("assistant", ""),
    ],
    ids=["everything", "a call", "reasoning", "nothing"],
)
def test_a_reply_comes_back_in_the_next_request_as_it_was_given(agent, served, reply):
    served.replies = [reply]
    history, _, tokens = agent.ask([])
    outputs = {call.id: f"output of {call.id}" for call in reply.calls}
    agent.ask([*history, *agent.results(outputs), {"role": "user", "content": "Go on."}])
    first, second = served.requests
    assert (first.messages, first.max_tokens, tokens) == ((SYSTEM, QUESTION), 50, (11, 7))
    assert first.tools == (ToolSpec(**BASH, parameters=SCHEMA),)
    results = [ChatMessage("tool", output, call_id=call) for call, output in outputs.items()]
    assert second.messages == (SYSTEM, QUESTION, reply, *results, ChatMessage("user", "Go on."))


def test_a_reply_that_was_cut_short_says_so(agent, served):
    served.replies = [ChatReply(ChatMessage("assistant", "Half a"), 11, 50, is_cut_short=True)]
    assert agent.ask([])[1] == agent.cut_short != agent.ask([])[1]


def test_a_full_context_is_told_in_the_words_that_agents_look_for(agent, served):
    served.replies = [OverBudgetError("context", "9 tokens > 8.")]
    with pytest.raises(ERRORS) as raised:
        agent.ask([])
    if isinstance(agent, Messages):
        assert raised.value.body["error"] == {
            "type": "invalid_request_error",
            "message": "prompt is too long: 9 tokens > 8.",
        }
    else:
        assert raised.value.code == "context_length_exceeded"
        assert "This model's maximum context length is" in raised.value.message


@pytest.mark.parametrize(
    "error", [OverBudgetError("turns", "No turns."), OverBudgetError("time", "No time."), InvalidRequestError("Odd.")]
)
def test_a_refusal_is_not_tried_again_or_taken_for_a_full_context(agent, served, error):
    served.replies = [error]
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=str(error)) as raised:
        agent.ask([])
    assert (len(served.requests), served.faults) == (1, [])
    assert "context" not in raised.value.message
    assert "too long" not in raised.value.message


def test_a_fault_of_the_sampler_reaches_the_run_and_not_the_agent(agent, served):
    served.replies = [fault := ConnectionError("vLLM at a private address is gone")]
    with pytest.raises((openai.InternalServerError, anthropic.InternalServerError)) as raised:
        agent.ask([])
    assert (len(served.requests), served.faults) == (1, [(served.KEY, fault)])
    assert "private" not in raised.value.message


def test_an_unknown_key_is_an_authentication_error(agent, served):
    served.openai.api_key = served.anthropic.api_key = "another"
    with pytest.raises((openai.AuthenticationError, anthropic.AuthenticationError)):
        agent.ask([])
    assert not served.requests


@pytest.fixture
def slow(served, monkeypatch):
    """Each reply waits for three heartbeats."""
    stream, sent = routes.Connection.stream, []

    async def counting(connection, events, is_last):
        sent.append(is_last)
        await stream(connection, events, is_last)
        if len(sent) == 3:
            served.gate.set()

    monkeypatch.setattr(routes, "HEARTBEAT_SECONDS", 0.001)
    monkeypatch.setattr(routes.Connection, "stream", counting)
    served.hold()


@pytest.mark.usefixtures("slow")
def test_heartbeats_leave_a_slow_reply_whole(served, protocol):
    history, _, tokens = protocol(served, is_streamed=True).ask([])
    assert "Done." in json.dumps(history, default=str)
    assert tokens == (11, 7)


@pytest.mark.usefixtures("slow")
def test_a_refusal_after_the_stream_began_is_an_error_event(served, protocol):
    served.replies = [OverBudgetError("time", "No time.")]
    with pytest.raises(ERRORS, match="No time"):
        protocol(served, is_streamed=True).ask([])


def test_both_clients_list_the_policy_and_find_any_model(served):
    for client in (served.openai, served.anthropic):
        assert [model.id for model in client.models.list()] == ["policy"]
        assert client.models.retrieve("any").id == "any"
