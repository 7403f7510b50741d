import json
import math
import time
from contextlib import ExitStack

import pytest
import redis
from channels.layers import get_channel_layer
from websockets.sync.client import connect

from dashboard.metrics import live
from dashboard.runs import lifecycle
from tests.dashboard.samples import report, reward
from trainer.records.events import Started


class Browser:
    """Holds the reward curve as the page does."""

    def __init__(self, socket):
        self.socket, self.points = socket, {}
        self.receive()

    def receive(self):
        self.last = json.loads(self.socket.recv(timeout=20), parse_constant=pytest.fail)
        if self.last["reset"]:
            self.points.clear()
        for series in self.last["series"]:
            self.points |= zip(series["steps"], series["values"], strict=True)

    def caught_up(self, run):
        while self.last["cursor"] < run.cursor:
            self.receive()
        return self.points


@pytest.fixture
def join(server, run, token, monkeypatch):
    """Polling is as good as off, so that only a notification can bring an update."""
    monkeypatch.setattr(live, "POLL_SECONDS", 600)
    with ExitStack() as stack:

        def join(cursor=0, notified=True, more=""):
            url, headers = f"ws://{server}/ws/runs/{run.pk}?cursor={cursor}{more}", {"Authorization": f"Bearer {token}"}
            browser = Browser(stack.enter_context(connect(url, additional_headers=headers, proxy=None)))
            if notified:
                wait_for_listener(run)
            return browser

        yield join


def wait_for_listener(run):
    address = get_channel_layer().hosts[0]["address"]
    with redis.Redis.from_url(address) as broker:
        while not broker.exists(f"asgi:group:run.{run.pk}"):
            time.sleep(0.01)


def test_a_browser_gets_old_points_then_new_ones_as_valid_json(join, run):
    report(run, reward(1, 0.5))
    browser = join()
    report(run, reward(2, math.nan), reward(3, -math.inf))
    assert browser.caught_up(run) == {1: 0.5, 2: "NaN", 3: "-Infinity"}


def test_a_browser_that_reconnects_gets_just_what_it_missed(join, run):
    report(run, reward(1, 0.1), reward(2, 0.2), reward(3, 0.3))
    browser = join(cursor=1)
    assert (browser.last["reset"], browser.points) == (False, {2: 0.2, 3: 0.3})


def test_a_lazy_browser_is_told_the_keys_and_then_gets_new_points(join, run):
    report(run, reward(1, 0.1))
    browser = join(more="&lazy=1")
    assert (browser.last["keys"], browser.points) == (["reward/mean"], {})
    report(run, reward(2, 0.2))
    assert browser.caught_up(run) == {2: 0.2}


@pytest.mark.slow
def test_browsers_that_did_not_read_during_a_burst_hold_every_point(join, run):
    browsers = [join()]
    for step in range(150):
        report(run, reward(step, step))
        if step == 70:
            browsers.append(join())
    assert [browser.caught_up(run) for browser in browsers] == [{step: step for step in range(150)}] * 2


def test_browsers_in_step_share_one_read(join, run, monkeypatch):
    report(run, reward(1, 0.1))
    browsers = [join() for _ in range(5)]
    reads, read = [], live._read
    monkeypatch.setattr(live, "_read", lambda *given, **named: reads.append(given) or read(*given, **named))
    report(run, reward(2, 0.2))
    assert all(browser.caught_up(run) == {1: 0.1, 2: 0.2} for browser in browsers)
    assert len(reads) == 1


def test_a_resume_takes_back_the_points_that_it_supersedes(join, run):
    report(run, reward(1, 0.1), reward(2, 0.2), reward(3, 0.3))
    browser = join()
    report(run, Started(step=1, steps=10, kept_through=1), reward(2, 0.9))
    assert browser.caught_up(run) == {1: 0.1, 2: 0.9}


def test_a_change_of_status_arrives_without_an_event(join, run):
    browser = join()
    lifecycle.end(run.pk, 1, "failed")
    browser.receive()
    assert browser.last["status"] == "failed"


def test_points_arrive_when_every_notification_is_lost(join, run, monkeypatch):
    monkeypatch.setattr(live, "POLL_SECONDS", 0.1)
    monkeypatch.setattr("dashboard.ingest.batches.notify", lambda run_id: None)
    browser = join(notified=False)
    report(run, reward(1, 0.5))
    assert browser.caught_up(run) == {1: 0.5}


@pytest.mark.slow
def test_notifications_outlive_the_expiry_of_their_group(join, run, monkeypatch):
    monkeypatch.setattr(get_channel_layer(), "group_expiry", 2)
    monkeypatch.setattr(live, "REJOIN_SECONDS", 0.5)
    browser = join()
    time.sleep(4)
    report(run, reward(1, 0.5))
    assert browser.caught_up(run) == {1: 0.5}


@pytest.mark.slow
def test_a_notification_arrives_after_a_long_silence(join, run):
    browser = join()
    time.sleep(15)
    report(run, reward(1, 0.5))
    assert browser.caught_up(run) == {1: 0.5}
