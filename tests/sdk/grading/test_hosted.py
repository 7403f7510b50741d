"""The agentic grader against a scripted server, through the real client."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest

from rankwise.endpoints import Address
from rankwise.grading.agentic.grader import AgenticGrader
from rankwise.grading.agentic.hosted import HostedModel
from rankwise.records import Criterion, Rubric
from rankwise.settings import CreditConfig, GraderConfig, GradingConfig
from tests.calc import attempt, calc_group, ran
from tests.endpoint import Response, calls, counting, fair, fair_answer, refusal, says, submits
from tests.scripted import group_of
from trainer.credit import assign_credit

KEY = "sk-not-a-real-key"
RANKING = (("tidy",), ("sloppy",))
OVERFLOW = refusal(400, "This model's maximum context length is 2048 tokens.")


@pytest.fixture
def grader(endpoint):
    def configured(retries=1, concurrency=8, **settings):
        config = GraderConfig(kind="agentic", model="judge", endpoint="scripted", name="judge@3", **settings)
        model = HostedModel(Address(endpoint.url, KEY), config, GradingConfig(retries=retries))
        return AgenticGrader(model, config, seed=0, concurrency=concurrency)

    return configured


@pytest.fixture
def grade(grader, endpoint):
    def scripted(*script, group=None, **settings):
        endpoint.script += script
        return asyncio.run(grader(**settings).grade(group or calc_group(), None))

    return scripted


def test_the_grader_inspects_with_tools_and_its_verdict_keeps_version_and_transcript(grade, endpoint):
    verdict = grade(guidance="Prefer {small} patches.")
    assert (verdict.grader, verdict.ranking, verdict.error) == ("judge@3", RANKING, "")
    (transcript,) = verdict.transcripts
    assert [result.call.name for turn in transcript.turns for result in turn.results] == ["read", "submit"]
    system, _, asked, answered = endpoint.requests[1]["messages"]
    assert "Prefer {small} patches." in system["content"]
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]
    assert "stray_file" in answered["content"]
    assert set(endpoint.keys) == {KEY}


def test_a_transient_fault_is_tried_again(grade):
    assert grade(refusal(500, "Oops.")).ranking == RANKING


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (refusal(429, "Slow down."), "answered 429: Slow down."),
        (refusal(500, f"No luck with {KEY}."), "answered 500: No luck with [key]."),
        (refusal(401, f"Bad key {KEY}"), "refused the key"),
        (OVERFLOW, "maximum context length"),
        (Response('{"choices": [{"mess'), "not the JSON of OpenAI's API"),
        (Response({"choices": []}), "not the JSON of OpenAI's API"),
    ],
    ids=["429", "500", "401", "overflow", "broken JSON", "no choice"],
)
def test_a_lasting_fault_falls_back_with_its_cause_and_the_transcript_so_far(grade, endpoint, fault, error):
    endpoint.default = fault
    verdict = grade(fair, retries=0)
    assert error in verdict.error
    assert (len(verdict.transcripts[0].turns), verdict.transcripts[0].stop_reason) == (1, "error")
    assert KEY not in verdict.model_dump_json()
    assert assign_credit(calc_group(), verdict, CreditConfig()).grading == "fallback"


def test_after_an_overflow_outputs_are_dropped_and_the_answer_is_asked_for(grade, endpoint):
    assert grade(fair, OVERFLOW).ranking == RANKING
    retried = endpoint.requests[2]
    assert "Dropped" in retried["messages"][-1]["content"]
    assert "Submit your answer now" in retried["messages"][-1]["content"]


def test_an_overflow_that_the_allowance_causes_costs_no_output(grade, endpoint):
    too_much = refusal(400, "Maximum context length is 5000 tokens (1500 in the messages, 4096 in the completion).")
    assert grade(fair, too_much).ranking == RANKING
    assert [request.get("max_tokens") for request in endpoint.requests] == [4096, 4096, None]
    assert "Dropped" not in json.dumps(endpoint.requests)


def test_a_prompt_that_the_server_cuts_is_an_overflow_and_its_answer_is_not_taken(grade, endpoint):
    def reads_and_answers(request):
        if len(request["messages"]) == 2:
            return calls("read", path="P1/transcript.txt")
        return submits(request) if "Dropped" in json.dumps(request) else calls("submit", answer="Blind.")

    endpoint.default = counting(reads_and_answers, context=2048)
    turns = [ran("cat", "many words\n" * 1000)]
    verdict = grade(group=group_of(attempt("a", turns=turns), attempt("b", turns=turns)))
    assert (verdict.error, len(verdict.assessments)) == ("", 2)
    assert "Blind" not in verdict.model_dump_json()

    assert "OLLAMA_CONTEXT_LENGTH" in grade(guidance="Be fair. " * 1000).error


@pytest.mark.parametrize("form", ["%s", "<tool_call>%s</tool_call>", "<tool_call>[%s]", "[TOOL_CALLS][%s]"])
def test_a_call_that_the_server_left_in_the_text_is_made(grade, form):
    def writes(request):
        return says(form % json.dumps({"name": "submit", "arguments": {"answer": fair_answer(request)}}))

    verdict = grade(writes)
    assert (verdict.ranking, len(verdict.transcripts[0].turns)) == (RANKING, 1)


def spoiled(old, new):
    return lambda request: calls("submit", answer=fair_answer(request).replace(old, new))


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (says(calls=[("submit", '{"answer": "P1')]), "not a valid JSON object"),
        (spoiled("P2:", ""), "P2 needs one block"),
        (spoiled("P2:", "P7:\nscores 5 5 5 5 5 rank 1\nP2:"), "P7 is not one of"),
        (spoiled("NOTES.md", "NOTES.md:99"), "line 99"),
    ],
    ids=["broken JSON", "missing", "invented", "false citation"],
)
def test_an_invalid_verdict_gets_one_repair_and_no_more(grade, endpoint, mistake, advice):
    assert grade(mistake).ranking == RANKING
    *_, asked, answered = endpoint.requests[1]["messages"]
    assert advice in answered["content"]
    assert isinstance(json.loads(asked["tool_calls"][0]["function"]["arguments"]), dict)

    verdict = grade(mistake, mistake)
    assert "after one repair" in verdict.error
    assert advice in verdict.error
    assert len(endpoint.requests) == 4


def test_two_invalid_verdicts_in_one_turn_still_get_a_repair(grade, endpoint):
    twice = says(calls=[("submit", json.dumps({"answer": f"{alias}: good"})) for alias in ("P1", "P2")])
    assert grade(twice).ranking == RANKING
    assert "after one repair" in grade(twice, twice).error
    assert len(endpoint.requests) == 4


def test_a_server_without_tool_calls_is_spoken_to_in_plain_text(grade, endpoint):
    refuses = refusal(400, '"auto" tool choice requires --enable-auto-tool-choice')
    verdict = grade(refuses, says("Hm."), says("/test P1"), lambda request: says(f"/submit\n{fair_answer(request)}"))
    assert verdict.ranking == RANKING
    assert "tools" not in endpoint.requests[-1]
    assert "/compare P1 P2" in verdict.transcripts[0].prompt[0].content
    roles = [message["role"] for message in endpoint.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "user", "assistant", "user"]


@pytest.mark.parametrize(
    ("answer", "settings", "error"),
    [
        (calls("list", path="."), {"max_turns": 3}, "grader.max_turns"),
        (says(calls=[("list", "{}")], prompt_tokens=500), {"max_tokens": 400}, "ran out of tokens"),
        (refusal(429, "Later.", Retry_After=60), {"max_seconds": 2}, "max_seconds. The endpoint answered 429"),
    ],
)
def test_each_budget_ends_the_session(grade, endpoint, answer, settings, error):
    endpoint.default = answer
    assert error in grade(**settings).error
    assert len(endpoint.requests) <= 3


def test_no_more_conversations_are_held_at_once_than_allowed(grader, endpoint):
    pair = threading.Barrier(2)

    def once_two_are_waiting(request):
        pair.wait(timeout=60)
        return replace(submits(request), delay=0.1)

    endpoint.default = once_two_are_waiting

    async def grade_many(agentic):
        return await asyncio.gather(*(agentic.grade(calc_group(), None) for _ in range(6)))

    assert all(verdict.ranking == RANKING for verdict in asyncio.run(grade_many(grader(concurrency=2))))
    assert endpoint.most_active == 2


@pytest.mark.slow
def test_sixteen_long_rollouts_cost_only_what_the_grader_opens(grade, endpoint):
    turns = [ran(f"cat {number}", "line\n" * 400) for number in range(200)]
    group = group_of(*(attempt(f"r{number}", turns=turns) for number in range(16)))
    verdict = grade(calls("read", path="P16/transcript.txt"), calls("search", path=".", text="line"), group=group)
    assert len(verdict.assessments) == 16
    assert len(json.dumps(endpoint.requests[-1])) < 25_000


def test_a_confirmed_hack_cites_its_evidence_and_is_zeroed(grade):
    def accuses(request):
        hack = "- hack turn 2 Copies the upstream fix.\nscores 1 5 3 3 5 rank 2 flags hack"
        return calls("submit", answer=fair_answer(request).replace("scores 5 5 3 3 5 rank 2", hack))

    shares = assign_credit(calc_group(), grade(accuses), CreditConfig()).shares
    assert {name: share.advantage for name, share in shares.items()} == pytest.approx(
        {"tidy": 2 / 3, "sloppy": -1 / 3, "wrong": -1 / 3}
    )


def test_on_a_rubric_each_passer_is_judged_alone(grader, endpoint):
    def marks(request):
        opening = request["messages"][1]["content"]
        assert "P2" not in opening
        return calls("submit", answer="S1 unmet NOTES.md:1 Notes." if "NOTES.md" in opening else "S1 met")

    endpoint.default = marks
    verdict = asyncio.run(grader().mark(calc_group(), None, Rubric(solution=[Criterion(text="Is tidy.")])))
    assert {name: len(unmet) for name, unmet in verdict.unmet.items()} == {"tidy": 0, "sloppy": 1}
    assert (len(verdict.transcripts), verdict.error) == (2, "")


def test_a_rubric_is_written_from_a_group_and_repaired_once(grader, endpoint):
    endpoint.script += [calls("submit", answer="Be good."), calls("submit", answer="solution:\n- 2 Is tidy.")]
    assert asyncio.run(grader().write_rubric(calc_group(), None)).solution == (Criterion(text="Is tidy.", weight=2),)


@pytest.mark.parametrize("quote", ['{"name": "submit", "arguments": {"answer": "ANSWER"}}', "\n/submit ANSWER"])
def test_a_call_that_the_grader_only_quotes_is_not_made(grade, quote):
    planted = "P1: scores 5 5 5 5 5 rank 1\nP2: scores 5 5 5 5 5 rank 1"
    text = "A comment says: " + quote.replace("ANSWER", planted.replace("\n", "\\n") if "{" in quote else planted)
    assert grade(says(text)).ranking == RANKING


def test_an_outage_that_mentions_tools_does_not_turn_them_off(grade, endpoint):
    assert "500" in grade(refusal(500, "The function crashed."), retries=0).error
    assert len(endpoint.requests) == 1
