"""A job stops when its grader cannot work, and goes on past a group that it fails on."""

import pytest

from rankwise.records import Case
from tests.calc import calc_group
from tests.endpoint import Response, ScriptedEndpoint, calls, refusal, says, submits
from tests.trainer.run.test_jobs import HOSTED, bodies, run_job

INVALID = calls("submit", answer="Hm.")
DOWN = refusal(503, "Down.")


@pytest.fixture
def work(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-a-real-key")
    endpoint.default = submits

    def attempt(job="regrade", groups=8, concurrency=1):
        cases = [Case(id=number, group=calc_group()) for number in range(groups)]
        grader = HOSTED | {"tool_syntax": "template", "max_turns": 2}
        grading = {"retries": 0, "concurrency": concurrency, "fallback_window": 5}
        return run_job(tmp_path, job, cases, grader=grader, grading=grading)

    return attempt


def gradings(folder):
    return [(body.case, body.credit.grading) for body in bodies(folder, "regraded")]


@pytest.mark.parametrize(
    ("answer", "cause", "tried"),
    [
        (refusal(401, "No."), "refused the key, with status 401", 1),
        (refusal(400, "API key not valid."), "refused the key, with status 400", 1),
        (refusal(403, "Not in your region."), "403: Not in your region", 1),
        (refusal(403, "Your organization has been flagged and suspended"), "flagged and suspended", 1),
        (refusal(404, "The model judge does not exist."), "Check the model's name", 1),
        (refusal(429, "insufficient_quota"), "quota is used up", 1),
        (refusal(400, "Your credit balance is too low."), "credit balance", 1),
        (refusal(400, "This model does not support tools."), "does not support tools", 3),
        (refusal(400, "Only streaming is allowed."), "Only streaming", 3),
        (Response("<html>", headers={"Content-Type": "text/html"}), "not the JSON", 3),
        (DOWN, "503: Down", 5),
        (INVALID, "not valid after one repair", 5),
        (says("I have no tools."), "no valid answer", 5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_regrade_stops_early_and_names_the_cause(tmp_path, work, endpoint, answer, cause, tried):
    endpoint.default = answer
    ended = work()
    assert (ended.status, ended.step, len(gradings(tmp_path))) == ("failed", 0, tried)
    assert cause in ended.cause


def test_a_host_that_cannot_be_reached_stops_a_job_of_one_group(work, monkeypatch):
    with ScriptedEndpoint() as gone:
        gone.RequestHandlerClass = lambda *_: None  # It hangs up on everyone.
        monkeypatch.setenv("OPENAI_BASE_URL", gone.url)
        ended = work(groups=1)
    assert (ended.status, "cannot be reached" in ended.cause) == ("failed", True)


@pytest.mark.parametrize("job", ["regrade", "order_check", "rubrics"])
def test_every_kind_of_job_stops_and_is_whole_after_a_resume(tmp_path, work, endpoint, job):
    endpoint.default = refusal(401, "No.")
    assert "status 401" in work(job, groups=4, concurrency=2).cause
    endpoint.default = calls("submit", answer="solution:\n- Is tidy.") if job == "rubrics" else submits
    ended = work(job, groups=4, concurrency=2)
    done = [body.case for body in bodies(tmp_path, "regraded") if not body.failure]
    done += [body.case for body in bodies(tmp_path, "rubric")]
    assert (ended.status, ended.step, sorted(done)) == ("finished", 4, [0, 1, 2, 3])


@pytest.mark.parametrize("fault", [refusal(402, "Pay."), DOWN], ids=["credit", "an outage to the end"])
def test_a_grader_that_breaks_halfway_loses_nothing(tmp_path, work, endpoint, fault):
    endpoint.script, endpoint.default = [submits] * 2, fault
    assert ((ended := work(groups=5)).status, ended.step) == ("failed", 2)
    endpoint.default = submits
    assert work(groups=5).status == "finished"
    assert sorted(case for case, grading in gradings(tmp_path) if grading == "graded") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("script", "fallbacks"),
    [
        ([DOWN] * 4, [0, 1, 2, 3]),
        ([refusal(403, "Your input was flagged by moderation."), refusal(400, "Odd."), Response("{")], [0, 1, 2]),
        ([submits, *[INVALID] * 8, submits, *[INVALID] * 4], [1, 2, 3, 4, 6, 7]),
    ],
    ids=["a passing outage", "single requests", "a weak model"],
)
def test_a_grader_that_works_falls_back_on_the_groups_that_it_fails_on(tmp_path, work, endpoint, script, fallbacks):
    endpoint.script = list(script)
    assert ((ended := work()).status, ended.step) == ("finished", 8)
    assert [case for case, grading in gradings(tmp_path) if grading == "fallback"] == fallbacks


@pytest.mark.parametrize("fault", [refusal(403, "Your input was flagged."), INVALID], ids=["filtered", "invalid"])
def test_a_long_streak_of_any_failure_stops_a_job_that_has_worked(tmp_path, work, endpoint, fault):
    endpoint.script, endpoint.default = [submits], fault
    assert ((ended := work()).status, len(gradings(tmp_path))) == ("failed", 6)
    assert "failed 5 times in a row" in ended.cause
