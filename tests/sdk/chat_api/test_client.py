"""Failures as providers report them, from a scripted server through the real SDK."""

import asyncio
import json
import time
from contextlib import aclosing
from email.utils import formatdate

import pytest

from rankwise.endpoints import Address
from rankwise.grading.chat_api import client
from rankwise.grading.chat_api.client import ChatClient, pause
from rankwise.grading.chat_api.faults import ChatError, fault_in
from tests.endpoint import Response, refusal, says

KEY = "sk-not/a-real-key"
REQUEST = {"model": "judge", "messages": [{"role": "user", "content": "Hi"}]}


def complete(endpoint, retries=1, at_once=1):
    async def send():
        async with aclosing(ChatClient(Address(endpoint.url, KEY), 5, retries)) as chat:
            return await asyncio.gather(*(chat.complete(REQUEST) for _ in range(at_once)))

    return [completion.said.text for completion in asyncio.run(send())]


def gemini_quota(quota, delay):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": delay}]
    return [{"error": {"code": 429, "message": "You exceeded your current quota.", "details": details}}]


@pytest.mark.parametrize(
    "fault",
    [
        Response({"error": {"code": 502, "message": "Provider returned error"}}),
        Response({"error": {"code": 429, "message": "Rate limited. Try again in 10ms."}}),
        Response({"error": "Upstream went away."}),
        Response({"choices": [{"message": {"content": "Half"}, "error": {"code": 500, "message": "Died."}}]}),
        Response({"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]}),
        Response("\n \n"),
        Response({"error": {"code": "tool_use_failed", "message": "Failed to call a function."}}, 400),
    ],
    ids=["200 with 502", "200 with 429", "200 with words", "in the choice", "as the reason", "blanks", "botched call"],
)
def test_a_passing_failure_is_tried_again_whatever_its_status(endpoint, fault):
    endpoint.script += [fault, says("Whole")]
    assert complete(endpoint) == ["Whole"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Response({"error": {"code": 402, "message": "Add credits."}}), "reported an error: Add credits. The account"),
        (Response({"error": {"code": 401, "message": "Bad key sk-no..key"}}), "refused the key, with status 401.$"),
        (Response({"error": {"code": "insufficient_quota", "message": "Check your plan."}}, 429), "is used up"),
        (Response(gemini_quota("GenerateRequestsPerDayPerProject", "1s"), 429), "is used up"),
        (refusal(429, "Later.", Retry_After=3600), "429: Later."),
        (refusal(429, "Request too large for judge on tokens per min."), "Request too large"),
        (refusal(403, "Your input was flagged."), "403: Your input was flagged.$"),
        (refusal(404, "The model judge does not exist."), "Check the model's name"),
        (Response("<h1>No</h1>", 404, {"Content-Type": "text/html"}), "a web page. Check its address"),
        (Response({"choices": [{"message": {}, "finish_reason": "content_filter"}]}), "content filter"),
        (
            Response(
                {"error": {"code": 400, "message": "Failed", "metadata": {"raw": '{"error": {"message": "Why"}}'}}}
            ),
            "Failed Why",
        ),
        (Response(json.dumps({"error": f"No {KEY} \ud800"}).replace("/", "\\/"), 400), "No \\[key\\] \ufffd"),
    ],
)
def test_a_failure_that_no_wait_cures_is_explained_at_once(endpoint, fault, words):
    endpoint.default = fault
    with pytest.raises(ChatError, match=words):
        complete(endpoint)
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize("retries", [1, 2, 4, 20])
def test_the_tries_after_a_bare_429_span_more_than_a_minute(retries):
    fault = fault_in(429, {}, "Too many requests", Address("http://127.0.0.1"))
    assert sum(pause(fault, tries, retries) for tries in range(retries)) > 60
    assert pause(fault, retries, retries) is None


def test_a_quota_without_retry_after_is_waited_out(endpoint, monkeypatch):
    monkeypatch.setattr(client, "QUOTA_SECONDS", 2.2)
    endpoint.default = lambda _: says("Hi") if time.monotonic() > endpoint.times[0] + 2 else refusal(429, "Quota.")
    assert complete(endpoint, retries=2) == ["Hi"]


def test_losing_a_quota_to_other_conversations_uses_up_no_try(endpoint):
    served = []

    def one_at_a_time(_):
        with endpoint.lock:
            if served and time.monotonic() < served[-1] + 0.4:
                return Response({"error": "Quota."}, 429, {"Retry-After": 0}, delay=0.1)
            served.append(time.monotonic())
        return says("Hi")

    endpoint.default = one_at_a_time
    assert complete(endpoint, retries=1, at_once=4) == ["Hi"] * 4


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after-ms": "1500", "retry-after": "2"}, "", 1.5),
        ({"retry-after": "nan"}, "", None),
        ({}, json.dumps(gemini_quota("GenerateRequestsPerMinutePerProject", "17s")), 17),
        ({}, "Please try again in 1m2.5s.", 62.5),
        ({}, "Please retry after 20 seconds.", 20),
    ],
)
def test_the_wait_is_read_from_the_headers_or_the_words(headers, body, seconds):
    fault = fault_in(429, headers, body, Address("http://127.0.0.1"))
    assert (fault.kind, fault.wait) == ("quota", seconds)


def test_retry_after_may_be_a_date():
    headers = {"retry-after": formatdate(time.time() + 30, usegmt=True)}
    assert fault_in(503, headers, "", Address("http://127.0.0.1")).wait == pytest.approx(30, abs=5)


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (403, 'judge requires moderation. Your input was flagged for "violence".', "filtered"),
        (400, "Invalid prompt: your prompt was flagged as unsafe.", "filtered"),
        (400, "The prompt triggered the content management policy.", "filtered"),
        (403, "Your organization has been flagged and suspended", "lasting"),
        (403, "The moderation team has closed this workspace.", "lasting"),
        (400, "Your account was suspended under our content policy.", "lasting"),
        (400, "Unknown parameter: moderation", "bad_request"),
    ],
)
def test_only_flagged_content_counts_as_a_content_filter(status, said, kind):
    assert fault_in(status, {}, json.dumps({"error": {"message": said}}), Address("http://127.0.0.1")).kind == kind


def test_an_answer_loses_only_the_key_and_an_error_also_parts_of_the_address(endpoint):
    name = "llama-3-70b-instruct"
    endpoint.script += [says(f"{name} got {KEY}"), Response({"error": {"code": 404, "message": f"No /{name}/v1"}})]

    async def send():
        async with aclosing(ChatClient(Address(f"{endpoint.origin}/{name}/v1", KEY), 5, 0)) as chat:
            assert (await chat.complete(REQUEST)).said.text == f"{name} got [key]"
            with pytest.raises(ChatError, match=r"No /\[key\]/v1"):
                await chat.complete(REQUEST)

    asyncio.run(send())
