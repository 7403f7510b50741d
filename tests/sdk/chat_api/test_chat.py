"""A conversation with servers that each depart from OpenAI's API in their own way."""

import asyncio
import json
from contextlib import aclosing
from os.path import commonprefix

import pytest

from rankwise.endpoints import Address
from rankwise.grading.chat_api.chat import Chat
from rankwise.grading.chat_api.faults import ChatError
from rankwise.grading.chat_api.served_model import ServedModel
from rankwise.settings import GraderConfig, GradingConfig
from tests.endpoint import Response, calls, counting, refusal, says
from tests.marks import mostly_slow

SYSTEM_PROMPT, OPENING = "Rank these patches with care. " * 60, "Here is the task. " * 20
READS = calls("read", path="facts.txt")
SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}


@pytest.fixture
def talk(endpoint):
    def held(*outputs, at_once=1, **settings):
        """Takes a turn, and one more after each output."""
        config = GraderConfig(**{"model": "judge"} | settings)
        model = ServedModel(Address(endpoint.url), config, GradingConfig(retries=0))

        async def converse():
            chat = Chat(model, SYSTEM_PROMPT, OPENING)
            await chat.ask()
            for output in outputs:
                chat.answer([output])
                await chat.ask()
            return chat

        async def converse_all():
            async with aclosing(model.client):
                return await asyncio.gather(*(converse() for _ in range(at_once)))

        return asyncio.run(converse_all())[0]

    return held


def turn(on_call=None, **fields):
    call = {"id": "a", "type": "function", "function": {"name": "read", "arguments": '{"path":"é"}'}} | (on_call or {})
    return {"role": "assistant", "content": None, "tool_calls": [call]} | fields


def sends(message):
    return Response({"choices": [{"message": message}]})


@pytest.mark.parametrize(
    "message",
    [
        turn({"extra_content": SIGNATURE}),
        turn(reasoning_content="Let me look."),
        turn(reasoning_content=""),
        turn(reasoning="Hm.", reasoning_details=[{"type": "reasoning.encrypted", "data": "eA==", "id": None}]),
        turn(content=[{"type": "thinking", "thinking": []}, {"type": "text", "text": "I read."}]),
        {"role": "assistant", "content": "No call.", "extra_content": SIGNATURE},
    ],
    ids=["Gemini", "DeepSeek", "DeepSeek without a thought", "OpenRouter", "in parts", "without a call"],
)
def test_a_turn_goes_back_exactly_as_it_came_on_every_later_turn(talk, endpoint, message):
    endpoint.default = sends(message)
    talk("one", "two")
    assert endpoint.requests[-1]["messages"][2::2] == [message, message]


def test_what_only_describes_an_answer_is_not_sent_back(talk, endpoint):
    endpoint.default = sends(turn({"index": 0}, refusal=None, annotations=[], reasoning=None))
    talk("one")
    assert endpoint.requests[1]["messages"][2] == turn()


def test_a_field_that_the_server_sends_but_will_not_take_is_left_out(talk, endpoint):
    refuses = refusal(400, "messages.2: property 'reasoning_content' is unsupported")
    thinks = sends(turn(reasoning_content="Hm.", reasoning="Hm."))
    endpoint.default = lambda request: refuses if "reasoning_content" in json.dumps(request) else thinks
    talk("one", "two")
    assert endpoint.requests[-1]["messages"][2] == turn(reasoning="Hm.")
    assert len(endpoint.requests) == 4


def test_an_empty_turn_does_not_go_back_empty(talk, endpoint):
    endpoint.default = says("")
    talk("Call a tool.")
    assert endpoint.requests[1]["messages"][2]["content"]


def as_openai(name, _):
    return refusal(400, f"Unsupported parameter: '{name}' is not supported with this model.")


def as_pydantic(name, request):
    detail = [{"loc": ["body", name], "msg": "Extra inputs are not permitted", "input": request}]
    return Response({"object": "error", "message": {"detail": detail}}, 422)


def through_a_gateway(name, request):
    raw = json.dumps(as_openai(name, request).body)
    return Response({"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}}})


@pytest.mark.parametrize("refuse", mostly_slow([as_openai, as_pydantic, through_a_gateway]))
@pytest.mark.parametrize(
    ("refused", "kept"),
    [
        (["temperature"], {"max_tokens"}),
        (["max_completion_tokens"], {"temperature", "max_tokens"}),
        (["temperature", "max_tokens"], {"max_completion_tokens"}),
        (["max_tokens", "max_completion_tokens"], {"temperature"}),
    ],
)
def test_a_refused_parameter_is_left_out_from_then_on(talk, endpoint, refuse, refused, kept):
    endpoint.default = lambda request: next((refuse(name, request) for name in refused if name in request), READS)
    talk("one", at_once=3)
    later = [request for request in endpoint.requests if len(request["messages"]) > 2]
    assert [set(request) for request in later] == [{"model", "messages", "tools"} | kept] * 3


def test_a_refusal_that_leaving_things_out_does_not_cure_ends(talk, endpoint):
    endpoint.default = refusal(400, "Bad temperature, max_tokens, system role or tools.")
    with pytest.raises(ChatError, match="Bad temperature"):
        talk()
    assert len(endpoint.requests) <= 6


def test_a_model_without_a_system_role_gets_its_instructions_from_the_user(talk, endpoint):
    endpoint.script, endpoint.default = [refusal(400, "System role not supported")], READS
    talk("one")
    first = endpoint.requests[-1]["messages"][0]
    assert (first["role"], SYSTEM_PROMPT in first["content"], OPENING in first["content"]) == ("user", True, True)


@pytest.mark.parametrize(
    "fault",
    [
        refusal(404, "No endpoints found that support tool use."),
        refusal(400, "library/judge:latest does not support tools"),
        refusal(500, "tools param requires --jinja flag"),
    ],
    ids=["OpenRouter", "Ollama", "llama.cpp"],
)
def test_missing_tool_support_means_plain_text_unless_tools_were_asked_for(talk, endpoint, fault):
    endpoint.default = lambda request: fault if "tools" in request else says("/list")
    assert "/compare P1 P2" in talk("one").prompt[0].content
    with pytest.raises(ChatError, match="tool"):
        talk(tool_syntax="template")


@pytest.mark.parametrize("status", [400, 404])
def test_a_model_s_name_is_not_taken_for_a_complaint(talk, endpoint, status):
    endpoint.default = refusal(status, "llama-tool-use is not a valid model")
    with pytest.raises(ChatError):
        talk(model="llama-tool-use")
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize("shows_tools", [True, False])
def test_tools_that_never_reach_the_model_are_given_up(talk, endpoint, shows_tools):
    endpoint.default = counting(says("Hm."), shows_tools=shows_tools)
    assert talk("one").has_tools == shows_tools


@pytest.mark.parametrize("chars_per_token", mostly_slow([4, 2.5]))
@pytest.mark.parametrize("lines", [[1000], [100] * 6, [15] * 30], ids=["at once", "in steps", "slowly"])
def test_a_cut_is_found_on_the_very_turn_that_it_happens(talk, endpoint, chars_per_token, lines):
    endpoint.default = counting(READS, 4096, chars_per_token)
    with pytest.raises(ChatError, match="cut the prompt"):
        talk(*("return total + price * count\n" * count for count in lines))
    whole = counting(READS, None, chars_per_token)
    asked = [request for request in endpoint.requests if request["max_tokens"] == 4096]
    before, last = (whole(request).body["usage"]["prompt_tokens"] for request in asked[-2:])
    assert before <= 4096 < last


def test_a_cut_that_takes_only_the_task_is_found(talk, endpoint):
    output = "return total + price * count\n" * 200
    endpoint.default = counting(READS)
    spare = 4096 - talk(output).context_tokens
    endpoint.default = counting(READS, 4096)
    talk(output + "x" * 4 * spare)
    with pytest.raises(ChatError, match="cut the prompt"):
        talk(output + "x" * 4 * (spare + 20))


def leaving_out_the_cache():
    seen = [""]

    def answer(request):
        prompt = json.dumps([request["tools"], request["messages"]])
        cached = max(len(commonprefix([prompt, old])) for old in seen)  # noqa: RUF071
        seen.append(prompt)
        return Response(READS.body | {"usage": {"prompt_tokens": (len(prompt) - cached) // 4}})

    return answer


@pytest.mark.parametrize(
    ("server", "most_checks"),
    [
        (lambda: counting(READS, chars_per_token=2), 2),
        (lambda: counting(READS, chars_per_token=4), 3),
        (lambda: counting(READS, chars_per_token=8), 8),
        (leaving_out_the_cache, 2),
        (lambda: Response(READS.body | {"usage": None}), 0),
        (lambda: Response(READS.body | {"usage": {"prompt_tokens": None}}), 0),
    ],
    ids=["short tokens", "usual tokens", "long tokens", "cached tokens left out", "no usage", "no count"],
)
def test_a_server_that_cuts_nothing_is_never_accused(talk, endpoint, server, most_checks):
    endpoint.default = server()
    chat = talk(*["return total + price * count\n" * 100] * 8)
    assert len(endpoint.requests) - 9 <= most_checks
    assert chat.context_tokens > 4000
