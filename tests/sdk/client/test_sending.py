"""Against the real web server and database. A relay in front of them stands for a network with faults."""

import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler

import httpx
import pytest
from django.db import connection

import rankwise
from dashboard.accounts.access import create_token, ensure_first_admin
from dashboard.runs.models import Run
from rankwise.client import sender
from rankwise.client.spool import DIED, streams_in
from rankwise.client.upload import Server
from rankwise.errors import ConfigError
from tests.sdk.client.scripts import kill_senders, python, ranked, script, senders
from tests.serving import LocalServer
from tests.workers.harness import eventually
from workers.stack.layout import current_layout
from workers.stack.postgres import database_url
from workers.stack.web import Address, start_web_server


class Web:
    def __init__(self):
        self.address = Address(port=0).checked()

    def start(self):
        layout = current_layout()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DATABASE_URL", database_url(layout, connection.settings_dict["NAME"]))
            patch.setenv("DJANGO_SETTINGS_MODULE", "dashboard.settings")
            patch.delenv("RANKWISE_URL", raising=False)
            self.child = start_web_server(layout, self.address)
        self.child.wait_until(self.address.answers)


@pytest.fixture(scope="module")
def web(django_db_setup):
    (web := Web()).start()
    yield web
    web.child.stop()


class Relay(BaseHTTPRequestHandler):
    """Its server's `fault` gets each body, and gives a status to answer with, "lose" for no answer, or None."""

    def do_POST(self):
        self.server.requests.append(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if isinstance(status := self.server.fault(body), int):
            answer = httpx.Response(status)
        else:
            headers = {"Authorization": self.headers["Authorization"], "Content-Type": self.headers["Content-Type"]}
            answer = self.server.client.post(self.path, content=body, headers=headers)
        if status != "lose":
            self.send_response(answer.status_code)
            self.send_header("Location", f"{self.server.origin}/elsewhere")
            self.end_headers()
            self.wfile.write(answer.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def api(web, transactional_db, monkeypatch):
    monkeypatch.setenv("RANKWISE_URL", web.address.url)
    monkeypatch.setenv("RANKWISE_TOKEN", token := create_token(ensure_first_admin()))
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=web.address.url, headers=headers, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def relay(api, monkeypatch):
    with LocalServer(Relay) as server:
        server.client, server.requests, server.fault = api, [], lambda body: None
        monkeypatch.setenv("RANKWISE_URL", server.origin)
        yield server


def stored(id):
    return Run.objects.filter(client_id=id).first()


def steps(api, id):
    """Of the curve "a". A point that was stored twice is read as one."""
    if not (run := stored(id)):
        return []
    series = api.get(f"/api/v1/runs/{run.pk}/series", params={"key": "a"}).raise_for_status().json()["series"]
    return series[0]["steps"] if series else []


def assert_whole(api, id, count, *spools):
    """Every line of the run's streams is one event."""
    lines = sum(stream.path.read_bytes().count(b"\n") for spool in spools for stream in streams_in(spool / id))
    assert (steps(api, id), stored(id).cursor) == (list(range(count)), lines)


def log(run, count):
    for _ in range(count):
        run.log({"a": 0.5})


def leave_unsent(relay, spool, id, source="pass"):
    """As when a scheduler kills a whole job while the server is down."""
    relay.fault = lambda body: 503
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANKWISE_TOKEN", "revoked")  # The relay may still pass on a request after its sender is killed.
        script(f"run = rankwise.init(id={id!r}); run.log({{'a': 1}}); {source}; os._exit(1)")
    kill_senders(spool / id)
    relay.fault = lambda body: None


def test_a_run_shows_live_and_is_whole_when_finish_returns(api, spool, capsys):
    group, token = ranked(), os.environ["RANKWISE_TOKEN"]
    with rankwise.init("my run", id="a", project="p", config={"lr": 0.1}) as run:
        log(run, 1)
        eventually(lambda: steps(api, "a") == [0])
        (process,) = senders(spool)
        assert token not in str([process.cmdline(), process.environ()])
        log(run, 20_000)
        run.log_group(group, task=1)
    assert_whole(api, "a", 20_001, spool)
    found = stored("a")
    assert (found.name, found.status, found.tags, found.trainer_config) == ("my run", "finished", ["p"], {"lr": 0.1})
    shown = api.get(f"/api/v1/groups/{found.group_set.get().pk}").json()
    assert [rollout["advantage"] for rollout in shown["rollouts"]] == group.advantages
    assert capsys.readouterr().err.endswith(f"rankwise: The run is at {api.base_url}/runs/{found.pk}\n")
    assert not any(token in path.read_text() for path in run.dir.iterdir())
    eventually(lambda: not senders(spool))


@pytest.mark.slow
def test_nothing_is_lost_or_doubled_when_the_server_is_killed(api, web, spool, capsys):
    with rankwise.init(id="a") as run:
        log(run, 100_000)
        eventually(lambda: stored("a").cursor > 1)
        web.child.kill()
        log(run, 1000)
        run.log_group(ranked())
        eventually(lambda: "does not answer" in capsys.readouterr().err)
        web.start()
    assert_whole(api, "a", 101_000, spool)
    assert stored("a").group_set.count() == 1


def test_an_answer_that_is_lost_after_the_commit_doubles_nothing(api, relay, spool):
    seen = set()
    relay.fault = lambda body: "lose" if body and body not in seen and not seen.add(body) else None
    with rankwise.init(id="a") as run:
        log(run, 100)
        run.log_group(ranked())
    eventually(lambda: not senders(spool))
    assert len(seen) > 1
    assert_whole(api, "a", 100, spool)
    assert stored("a").group_set.count() == 1


def test_a_killed_script_loses_nothing_though_its_worker_lives_on_and_its_files_shadow_ours(api, spool, tmp_path):
    source = """
import os, sys, rankwise
os.environ["PYTHONPATH"] = os.getcwd()
run = rankwise.init(id="a")
if not os.fork():
    sys.stdin.read()
    os._exit(0)
for _ in range(1000):
    run.log({"a": 1})
os.kill(os.getpid(), 9)
"""
    for name in ("json.py", "rankwise.py"):
        (tmp_path / name).write_text("raise SystemExit")
    with subprocess.Popen([sys.executable, "-P", "-c", source], stdin=subprocess.PIPE) as process:
        assert process.wait() == -signal.SIGKILL
        eventually(lambda: not senders(spool))
    assert_whole(api, "a", 1000, spool)
    assert (stored("a").status, stored("a").cause) == ("failed", DIED)


def test_a_killed_sender_is_replaced(api, spool):
    with rankwise.init(id="a") as run:
        log(run, 10)
        kill_senders(spool)
        log(run, 10)
    assert_whole(api, "a", 20, spool)


def test_a_run_resumed_from_a_fresh_folder_counts_on(api, tmp_path):
    for folder, resume in [("first", "allow"), ("second", "must")]:
        with rankwise.init(id="a", dir=folder, resume=resume) as run:
            log(run, 5)
    assert_whole(api, "a", 10, tmp_path / "first", tmp_path / "second")


def test_a_run_that_must_resume_is_not_made_and_a_server_that_is_down_refuses_none(api, relay, spool):
    with pytest.raises(ConfigError, match='There is no run "a"'):
        rankwise.init(id="a", resume="must")
    assert not Run.objects.exists()
    assert not spool.exists()

    relay.fault = lambda body: None if body else 503
    with rankwise.init(id="a", resume="must") as run:
        assert run.dir.exists()


def test_the_next_run_sends_what_was_left_for_the_same_server_and_nothing_else(api, relay, spool, monkeypatch):
    for id in ("same", "other"):
        leave_unsent(relay, spool, id)
    rankwise.init(id="offline", mode="offline").finish()
    with monkeypatch.context() as patch:
        patch.setenv("RANKWISE_URL", relay.origin.replace("127.0.0.1", "localhost"))
        leave_unsent(relay, spool, "foreign")
    with rankwise.init(id="same") as run:
        log(run, 1)
    eventually(lambda: not senders(spool))
    assert dict(Run.objects.values_list("client_id", "status")) == {"same": "finished", "other": "failed"}
    assert_whole(api, "same", 2, spool)
    assert_whole(api, "other", 1, spool)

    result = python("-m", "rankwise", "sync")
    assert (result.returncode, stored("foreign"), stored("offline").status) == (1, None, "finished")
    assert "add --any-server" in result.stdout
    assert python("-m", "rankwise", "sync", spool / "foreign", "--any-server").returncode == 0
    for id, count in [("foreign", 1), ("same", 2)]:
        assert_whole(api, id, count, spool)


def test_sync_does_not_end_a_run_whose_script_lives(api, spool):
    with rankwise.init(id="a", mode="offline") as run:
        log(run, 2)
        assert python("-m", "rankwise", "sync").returncode == 0
        assert (stored("a").status, steps(api, "a")) == ("running", [0, 1])


def test_a_refused_token_is_told_once_and_the_run_waits_for_a_good_one(api, spool, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setenv("RANKWISE_TOKEN", "not-a-token")
        with rankwise.init(id="a") as run:
            log(run, 3)
            eventually(lambda: "does not know this RANKWISE_TOKEN" in capsys.readouterr().err)
    assert capsys.readouterr().err.endswith(f"run: python -m rankwise sync {run.dir}\n")
    eventually(lambda: not senders(spool))
    assert python("-m", "rankwise", "sync", run.dir).returncode == 0
    assert_whole(api, "a", 3, spool)


def test_a_stopped_run_is_told_and_takes_the_rest_once_it_is_resumed(api, spool, capsys):
    with rankwise.init(id="a") as run:
        log(run, 1)
        eventually(lambda: steps(api, "a") == [0])
        api.post(f"/api/v1/runs/{stored('a').pk}/stop").raise_for_status()
        log(run, 2)
        eventually(lambda: "someone has stopped. Training goes on." in capsys.readouterr().err)
    eventually(lambda: not senders(spool))
    assert (stored("a").status, steps(api, "a")) == ("stopped", [0])

    api.post(f"/api/v1/runs/{stored('a').pk}/resume").raise_for_status()
    assert python("-m", "rankwise", "sync").returncode == 0
    assert (stored("a").status, steps(api, "a")) == ("finished", [0, 1, 2])


def test_a_deleted_run_stays_deleted(api, spool, capsys):
    with rankwise.init(id="a") as run:
        eventually(lambda: stored("a")).delete()
        log(run, 1)
    assert "has deleted this run" in capsys.readouterr().err
    assert python("-m", "rankwise", "sync").returncode == 0
    assert not Run.objects.exists()


def test_a_spool_that_is_moved_away_under_a_run_is_told(api, spool, capsys):
    with rankwise.init():
        eventually(Run.objects.exists)
        spool.rename(spool.with_name("elsewhere"))
        eventually(lambda: "cannot be read" in capsys.readouterr().err)


def test_a_quick_loop_does_not_get_a_request_for_each_step(relay):
    with rankwise.init() as run:
        started = time.monotonic()
        for _ in range(100):
            log(run, 1)
            time.sleep(0.01)
    assert len(relay.requests) <= 3 + (time.monotonic() - started) / sender.GATHER_SECONDS


def test_batches_shrink_to_what_a_proxy_lets_through(api, relay, spool):
    relay.fault = lambda body: 413 if len(body) > 10_000 else None
    with rankwise.init(id="a") as run:
        log(run, 500)
    assert_whole(api, "a", 500, spool)


def test_the_token_follows_no_redirect(relay, capsys):
    relay.fault = lambda body: 307
    rankwise.init().finish()
    assert "redirects" in capsys.readouterr().err
    assert all(path.startswith("/api/v1/streams/") for path in relay.requests)


def test_the_token_passes_no_proxy_in_the_clear(api, relay, monkeypatch):
    for name, value in {"RANKWISE_URL": str(api.base_url), "http_proxy": relay.origin, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
    rankwise.init(id="a").finish()
    assert (stored("a").status, relay.requests) == ("finished", [])


def test_a_silent_script_has_a_heartbeat_and_a_sender_that_gets_nowhere_gives_up(relay, spool, monkeypatch):
    run, (reading, writing) = rankwise.init(mode="offline"), os.pipe()

    def fault(body):
        if len(relay.requests) == 3:
            os.close(writing)
        return 500 if body and len(relay.requests) > 1 else None

    relay.fault = fault
    monkeypatch.setattr(sender, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(sender, "LINGER_SECONDS", 0.1)
    monkeypatch.setattr(sender, "_report", lambda **news: None)
    with os.fdopen(reading) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        sender.Sender(streams_in(run.dir)[0], Server.at(relay.origin)).run()
    assert len(relay.requests) > 3
    run.finish()


@pytest.mark.parametrize(
    ("url", "told"), [("localhost:8000", "must start with http://"), ("http://127.0.0.1:9", "holds no token")]
)
def test_a_setting_that_cannot_work_is_told_and_the_run_is_kept(url, told, spool, monkeypatch, capsys):
    monkeypatch.setenv("RANKWISE_URL", url)
    with rankwise.init() as run:
        assert not senders(spool)
    assert told in capsys.readouterr().err
    assert streams_in(run.dir)
