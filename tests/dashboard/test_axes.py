"""Curves by time, by tokens and against another metric."""

import math
import time

import pytest

from dashboard.ingest import store_events
from dashboard.ingest.batches import feed
from dashboard.launching.launch import queue_run
from dashboard.metrics import storage
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from rankwise.events import Measured
from tests.dashboard.samples import events, report, reward, words
from trainer.config import RunConfig
from trainer.records.events import Started


def at(step, **values):
    return Measured(step=step, values={key.replace("__", "/"): value for key, value in values.items()})


@pytest.fixture
def seed(admin):
    def seed(number, *bodies, seconds_apart=60):
        run = lifecycle.claim(queue_run("arm", RunConfig(seed=number), admin).pk, "worker")
        store_events(run.pk, run.attempt, events(run, *bodies, seconds_apart=seconds_apart), 1)
        return run.pk

    return seed


def lines(person, **query):
    """The first line of each chart, by its title."""
    answer = person.get("/compare.json", query).json()
    series = {one["key"]: one for one in answer["series"]}
    return {panel["title"]: series[panel["lines"][0]["key"]] for panel in answer["panels"]}


def test_all_metrics_of_a_run_share_a_clock_and_an_arm_has_the_mean_of_its_seeds_times(person, seed):
    bodies = (at(0, eval__pass_rate=0.1), reward(1, 0.2), reward(2, 0.3), at(2, eval__pass_rate=0.4))
    drawn = lines(person, run=[seed(0, *bodies), seed(1, *bodies, seconds_apart=180)], x="time")
    assert (drawn["Reward"]["times"], drawn["Held-out pass rate"]["times"]) == ([120, 240], [0, 360])
    assert drawn["Reward"]["xs"] == [2, 4]


@pytest.mark.parametrize("age", [None, 0, 1e6], ids=["no times", "new times", "old times"])
def test_an_import_has_places_by_time_only_if_its_files_had_times(person, api, admin, age):
    run, now = lifecycle.open_fed_run("imported", admin, origin="a digest").pk, round(time.time())
    for key in ("reward__mean", "loss"):
        times = [] if age is None else [now - age + 60 * step for step in range(3)]
        feed(run, [at(step, **{key: 0.5}) for step in range(3)], times)
    assert lines(person, run=run, x="time")["Reward"]["xs"] == ([] if age is None else [0, 1, 2])
    assert lines(person, run=run)["Reward"]["xs"] == [0, 1, 2]
    assert api.read(f"compare?run={run}")["items"][0]["has_times"] == (age is not None)


def test_an_arm_lies_at_the_mean_of_its_seeds_tokens_and_starts_with_none(person, seed):
    runs = [
        seed(number, at(0, eval__pass_rate=0.1), at(1, eval__pass_rate=0.2, length__tokens_total=tokens))
        for number, tokens in enumerate((100, 300))
    ]
    assert lines(person, run=runs, x="tokens")["Held-out pass rate"]["xs"] == [0, 200]


def test_a_point_lies_at_the_axis_s_finite_value_of_the_same_step(api, seed):
    axis = (at(1, kl=5), at(2, kl=math.nan), at(3, kl=-2), at(4, kl=math.inf), at(5, kl=1), at(9, kl=0))
    run = seed(0, *(reward(step, step) for step in range(5)), reward(5, math.nan), *axis, at(1, warm_start__loss=2))
    (arm,) = api.read("compare", run=run, key=["reward/mean", "warm_start/loss"], x="kl")["items"]
    assert [(one["steps"], one["xs"], one["mean"]) for one in arm["series"]] == [
        ([1, 3, 5], [5, -2, 1], [1, 3, "NaN"]),
        ([], [], []),
    ]


def test_a_seed_without_the_axis_is_left_out_and_the_label_says_so(person, seed):
    runs = [seed(0, at(1, reward__mean=0.5, kl=2)), seed(1, reward(1, 0.9))]
    answer = person.get("/compare.json", {"run": runs, "x": "kl"}).json()
    assert (answer["panels"][0]["lines"][0]["label"], answer["series"][0]["values"]) == ("arm (1 of 2 seeds)", [0.5])


def test_a_zoom_on_a_metric_brings_every_point_within_it(person, seed):
    run = seed(0, *(at(step, reward__mean=step % 7, loss=-step * 1e-9) for step in range(3000)))
    steps = lines(person, run=run, x="loss", zoom="-2.0005e-6,-1.7995e-6")["Reward"]["steps"]
    assert len(steps) < 1300
    assert set(range(1800, 2001)) <= set(steps)


def test_the_clock_starts_at_the_earliest_point_that_counts_however_it_is_stored(run, monkeypatch):
    monkeypatch.setattr(storage, "MAX_STAGED_WRITES", 2)
    assert storage.earliest_time(run) == 0
    for step in range(5):
        report(run, reward(step, 0.5))
        assert storage.earliest_time(run) == 1.7e9 + 1
    report(run, Started(step=0, steps=10, kept_through=0), reward(0, 0.5))
    assert storage.earliest_time(run) == 1.7e9 + 7


def test_a_comparison_shows_metrics_with_other_names_than_ours(person, seed):
    assert list(lines(person, run=[seed(0, at(1, acc=1, score=2)), seed(1, at(1, score=3))])) == ["score", "acc"]


@pytest.mark.parametrize("origin", ["", "digest"], ids=["sent", "imported"])
@pytest.mark.parametrize("status", ["running", "finished", "failed", "stopped"])
def test_only_a_run_that_can_still_be_sent_points_promises_them(person, admin, origin, status):
    runs = [lifecycle.open_fed_run("outside", admin, origin).pk for _ in range(2)]
    Run.objects.update(status=status)
    for page in (words(person.get(f"/runs/{runs[0]}")), words(person.get("/compare", {"run": runs}))):
        assert ("No points yet" in page) == (status == "running" and not origin)
        assert status == "running" or "no curves" in page.lower()
