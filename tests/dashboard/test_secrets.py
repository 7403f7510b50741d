"""Stored secrets. Another RANKWISE_SECRET_KEY stands for another machine, or for a restore into a new data folder."""

import io

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection

from dashboard.alerts import webhook
from dashboard.alerts.models import Webhook
from dashboard.encryption import keys
from dashboard.encryption.models import SharedKey
from dashboard.graders import catalog
from dashboard.graders.models import Endpoint
from dashboard.launching.launch import queue_run
from rankwise.endpoints import Address, masked_url
from rankwise.errors import ConfigError
from rankwise.settings import GraderConfig
from tests.dashboard.samples import words
from tests.endpoint import refusal
from trainer.config import RunConfig
from workers.inputs import write_inputs
from workers.stack.stored_secrets import unreadable_secrets

KEY, TOKEN, HOOK = "sk-not-a-real-key", "a-token-in-the-path", "the-hook-s-secret"
JUDGED = RunConfig(grader=GraderConfig(name="judge"))


@pytest.fixture
def stored(person, admin, endpoint):
    person.post("/endpoints", {"name": "local", "url": f"{endpoint.origin}/{TOKEN}/v1", "key": KEY})
    person.post("/webhook", {"command": "save", "url": f"{endpoint.origin}/{HOOK}"})
    catalog.save("judge", GraderConfig(kind="agentic", model="judge", endpoint="local"), admin)
    return Address(f"{endpoint.origin}/{TOKEN}/v1", KEY)


def whole_database():
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names()
        return str([cursor.execute(f"SELECT * FROM {table}").fetchall() for table in tables])


def test_no_table_dump_or_page_holds_a_secret(person, stored, endpoint):
    assert Endpoint.objects.get().address == stored
    endpoint.default = refusal(404, f"Cannot POST /{TOKEN}/v1/chat/completions with {KEY}")
    tested = person.post("/endpoints/local", {"command": "test", "model": "judge"}).text
    assert "Cannot POST /[key]/v1" in tested
    refused = person.post("/endpoints", {"name": "other", "url": f"http://me:{KEY}@127.0.0.1/v1?key={HOOK}"}).text
    call_command("dumpdata", "graders", "alerts", "activity", stdout=(dump := io.StringIO()))
    pages = [person.get(path).text for path in ("/endpoints", "/endpoints/local", "/webhook", "/api/v1/activity")]
    everything = "".join([whole_database(), dump.getvalue(), tested, refused, *pages])
    assert [secret for secret in (KEY, TOKEN, HOOK) if secret in everything] == []


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://a-host-with-a-long-name.example/openai/v1/", "https://a-host-with-a-long-name.example/openai/v1/"),
        ("http://[::1]:8000/0123456789abcdef/v1", "http://[::1]:8000/…/v1"),
        ("https://me:p@ss@host/v1?key=k", "https://…@host/v1?…"),
    ],
)
def test_only_what_may_be_secret_in_an_address_is_masked(url, shown):
    assert masked_url(url) == shown


def test_a_masked_address_is_kept_by_a_save_and_cannot_be_half_edited(person, stored):
    shown = Endpoint.objects.get().url
    for url in (shown, stored.url):
        assert person.post("/endpoints/local", {"command": "save", "url": url}).status_code == 302
    assert "Enter the whole address" in person.post("/endpoints/local", {"command": "save", "url": f"{shown}/2"}).text
    assert Endpoint.objects.get().address == stored


def test_what_needs_an_unreadable_secret_says_so_until_it_is_entered_again(
    person, admin, api, stored, endpoint, settings, tmp_path
):
    run = queue_run("run", JUDGED, admin)
    settings.LASTING_SECRET_KEY = "another key"
    lost = 'The address and key of the endpoint "local" must be entered again'
    assert "enter again" in person.get("/endpoints").text
    assert lost in Endpoint.objects.get().unreadable
    for page in (person.get("/endpoints/local"), person.get("/webhook")):
        assert "must be entered again" in words(page)
    assert lost in api.send("runs", {"name": "next", "config": {"grader": {"name": "judge"}}}).json()["detail"]
    with pytest.raises(ConfigError, match=lost):
        write_inputs(run, tmp_path)
    person.post("/endpoints/local", {"command": "test", "model": "judge"})
    assert webhook.post(Webhook.objects.get(), "Hello.")
    assert endpoint.requests == []
    ungraded = queue_run("binary", JUDGED.changed(credit={"mode": "binary"}), admin)
    assert "OPENAI_API_KEY" not in write_inputs(ungraded, tmp_path)

    person.post("/endpoints/local", {"command": "save", "url": stored.url, "key": KEY})
    person.post("/webhook", {"command": "save", "url": f"{endpoint.origin}/{HOOK}"})
    assert (unreadable_secrets(), write_inputs(run, tmp_path)["OPENAI_API_KEY"]) == ([], KEY)


def test_an_unreadable_secret_survives_a_save_and_opens_when_its_key_is_back(stored, settings):
    original, settings.LASTING_SECRET_KEY = settings.LASTING_SECRET_KEY, "another key"
    Endpoint.objects.get().save()
    settings.LASTING_SECRET_KEY = original
    assert Endpoint.objects.get().address == stored


def test_a_worker_gets_the_server_s_key_and_the_next_one_and_nobody_else_can_use_it(stored, settings):
    for server in (settings.LASTING_SECRET_KEY, "the server's next key"):
        settings.LASTING_SECRET_KEY = server
        Endpoint.objects.update(secret_url=stored.url, key=KEY)
        settings.LASTING_SECRET_KEY = "a worker's key"
        keys.ask_for_key()
        assert Endpoint.objects.get().unreadable
        settings.LASTING_SECRET_KEY = server
        keys.share_key()
        assert keys._own_key_bytes() not in bytes(SharedKey.objects.get().sealed)
        settings.LASTING_SECRET_KEY = "a worker's key"
        assert Endpoint.objects.get().address == stored
        settings.LASTING_SECRET_KEY = "a reader's key"
        assert Endpoint.objects.get().unreadable


def test_nothing_is_encrypted_under_a_key_that_would_be_lost(db, settings):
    settings.LASTING_SECRET_KEY = ""
    with pytest.raises(ImproperlyConfigured, match="RANKWISE_SECRET_KEY"):
        Endpoint.objects.create(name="local", url="http://127.0.0.1/v1", key=KEY)
