import re

import pytest
from django.test import Client

from dashboard.accounts.models import User
from dashboard.graders import catalog
from dashboard.graders.models import Endpoint, GraderVersion
from dashboard.launching.launch import queue_run
from dashboard.runs.models import Run
from rankwise.grading.chat_api import probe
from rankwise.grading.tools import GraderTemplateSyntax
from rankwise.settings import GraderConfig
from tests.endpoint import Response, calls, counting, fair, refusal, says
from trainer.config import RunConfig
from trainer.files.configs import parse_toml
from workers.inputs import write_inputs

KEY = "sk-not-a-real-key"
AGENTIC = GraderConfig(kind="agentic", model="judge", endpoint="local", guidance="Line one.\nLine two.")


@pytest.fixture
def local(person, endpoint):
    person.post("/endpoints", {"name": "local", "url": endpoint.url, "key": f" {KEY} "})
    return Endpoint.objects.get()


def launch(api, **grader):
    return api.post("/api/v1/runs", {"name": "run", "config": {"grader": grader}}, content_type="application/json")


def test_a_change_saves_a_new_version_and_leaves_the_old_one(person):
    person.post("/graders/new", {"name": "strict", "grader.guidance": "One.\r\nTwo."})
    for _ in range(2):
        person.post("/graders/strict", {"grader.guidance": "Three.", "grader.approach_weight": "0.5"})
    assert [(str(one), one.config.guidance) for one in GraderVersion.objects.all()] == [
        ("strict@2", "Three."),
        ("strict@1", "One.\nTwo."),
    ]
    assert "One.\nTwo." in person.get("/graders/strict?version=1").text


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"name": "a b"}, "letters, digits"),
        ({"name": "evidence"}, "is reserved"),
        ({"grader.kind": "agentic"}, "needs a model"),
        ({"grader.kind": "agentic", "grader.model": "m", "grader.endpoint": "gone"}, "No endpoint is named"),
        ({"grader.approach_weight": "-1"}, "greater than or equal to 0"),
    ],
)
def test_a_faulty_grader_is_explained_and_what_was_typed_is_kept(person, fields, error):
    page = person.post("/graders/new", {"name": "fine", "grader.guidance": "Keep me."} | fields).text
    assert error in page
    assert "Keep me." in page
    assert not GraderVersion.objects.exists()


def test_a_run_keeps_the_version_it_was_launched_with(api, admin, local, tmp_path):
    catalog.save("judge", AGENTIC, admin)
    assert launch(api, name="judge").json()["config"]["grader"]["name"] == "judge@1"
    catalog.save("judge", GraderConfig(), admin)
    write_inputs(Run.objects.get(), tmp_path)
    assert parse_toml((tmp_path / "config.toml").read_text()).grader == AGENTIC.model_copy(update={"name": "judge@1"})


def test_a_downloaded_config_launches_again_but_cannot_contradict_its_grader(api, admin, local):
    catalog.save("judge", AGENTIC, admin)
    downloaded = parse_toml(api.get(f"/runs/{launch(api, name='judge').json()['id']}/config.toml").text)
    assert launch(api, **downloaded.grader.model_dump()).status_code == 201
    assert "judge@1 brings its own max_turns" in launch(api, name="judge", max_turns=3).text
    assert "No grader is saved" in launch(api, name="judge@7").text


def test_a_key_reaches_the_trainer_s_environment_and_nothing_else(person, admin, local, endpoint, tmp_path):
    catalog.save("judge", AGENTIC, admin)
    run = queue_run("run", RunConfig(grader=GraderConfig(name="judge")), admin)
    assert write_inputs(run, tmp_path) == {
        "OPENAI_BASE_URL": endpoint.url,
        "OPENAI_API_KEY": KEY,
        "RANKWISE_VLLM_URL": "",
        "RANKWISE_VLLM_KEY": "",
    }

    endpoint.default = refusal(500, f"Cannot bill {KEY}.")
    paths = ["/endpoints", "/endpoints/local", "/graders/judge", f"/runs/{run.pk}/config.toml", "/api/v1/runs"]
    texts = [person.get(path).text for path in paths] + [file.read_text() for file in tmp_path.rglob("*.*")]
    texts.append(person.post("/endpoints/local", {"command": "save", "url": "nonsense", "key": KEY}).text)
    texts.append(person.post("/endpoints/local", {"command": "test"}, follow=True).text)
    assert "Cannot bill [key]" in texts[-1]
    assert [text for text in texts if KEY in text] == []


def test_testing_an_endpoint_asks_its_model(person, local, endpoint):
    assert "judge answered in" in person.post("/endpoints/local", {"command": "test"}, follow=True).text
    assert endpoint.keys == [KEY, KEY]


def test_the_test_sends_a_saved_grader_s_settings_its_tools_and_a_second_turn(person, admin, local, endpoint):
    catalog.save("judge", AGENTIC, admin)
    catalog.save("judge", AGENTIC.model_copy(update={"temperature": 0.7, "max_turn_tokens": 99}), admin)
    catalog.save("elsewhere", GraderConfig(), admin)
    page = person.get("/endpoints/local").text
    assert ('"judge@2" selected' in page, "judge@1" in page, "elsewhere" in page) == (True, False, False)

    assert "with tool calls" in person.post("/endpoints/local", {"command": "test", "grader": "judge@2"}).text
    first, second = endpoint.requests
    assert (first["model"], first["temperature"], first["max_tokens"]) == ("judge", 0.7, 99)
    assert "Line two." in first["messages"][0]["content"]
    assert first["tools"] == second["tools"] == [tool.schema for tool in GraderTemplateSyntax.tools]
    assert [message["role"] for message in second["messages"]] == ["system", "user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("script", "default", "level", "shown"),
    [
        ([fair], refusal(400, "Bad history."), "error", "The second turn failed. The endpoint answered 400: Bad hist"),
        ([], refusal(404, "No such model."), "error", "The first turn failed. The endpoint answered 404"),
        ([refusal(400, "No temperature.")], fair, "success", "It refuses grader.temperature"),
        ([refusal(400, "No tools.")], says("/read facts.txt"), "success", "commands in plain text"),
        ([], says("Hello."), "warning", "It called no tool"),
        ([], counting(calls("read", path="facts.txt"), context=4096), "warning", "OLLAMA_CONTEXT_LENGTH"),
    ],
    ids=["second turn", "first turn", "temperature", "no tools", "no call", "cut"],
)
def test_the_test_says_what_went_wrong_or_was_worked_around(person, local, endpoint, script, default, level, shown):
    endpoint.script, endpoint.default = list(script), default
    page = person.post("/endpoints/local", {"command": "test", "model": "judge"}).text
    assert re.search(f'class="notice {level}"[^<]*{shown}', page)


@pytest.mark.slow
def test_the_test_gives_up_on_a_slow_model_and_says_where(person, local, endpoint, monkeypatch):
    monkeypatch.setattr(probe, "PROBE_SECONDS", 2)
    endpoint.script += [fair, Response(delay=4)]
    assert "in the second turn" in person.post("/endpoints/local", {"command": "test"}).text


def test_a_grader_that_is_gone_is_not_tested_with_other_settings(person, local, endpoint):
    assert "not one of the available" in person.post("/endpoints/local", {"command": "test", "grader": "gone@1"}).text
    assert not endpoint.requests


def test_a_stored_key_is_kept_for_its_address_and_never_sent_to_another(person, local):
    for url, key in ((local.url, KEY), (f"{local.url}/other", "")):
        person.post("/endpoints/local", {"command": "save", "url": url})
        local.refresh_from_db()
        assert (local.url, local.key) == (url, key)


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "file:///tmp", "http://127.0.0.1:x", "http://a:b@127.0.0.1/v1"])
def test_an_address_must_be_whole_and_hold_no_secret(person, url):
    assert person.post("/endpoints", {"name": "odd", "url": url}).context["form"].errors.keys() == {"url"}
    assert not Endpoint.objects.exists()


def test_only_admins_reach_endpoints(local):
    member = Client()
    member.force_login(User.objects.create(username="member"))
    responses = [member.get("/endpoints"), member.post("/endpoints/local", {"command": "delete"})]
    assert [response.status_code for response in responses] == [403, 403]
    assert local.url not in member.get("/graders/new").text
