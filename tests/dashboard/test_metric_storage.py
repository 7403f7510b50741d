import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.ingest import feed
from dashboard.ingest.points import feed_points
from dashboard.metrics import storage
from dashboard.metrics.series import POINT, Points, thin
from dashboard.metrics.storage import read_stretch
from dashboard.runs import lifecycle
from rankwise.events import Measured
from tests.dashboard.cases import mostly_slow
from tests.dashboard.samples import report
from trainer.records.events import Started


def points_of(values) -> Points:
    return np.array([(step, step, 0, value) for step, value in enumerate(values)], POINT)


def test_reads_equal_a_plain_table_across_compactions(run, monkeypatch):
    monkeypatch.setattr(storage, "MAX_STAGED_WRITES", 7)
    chance, table = random.Random(0), {}
    for _ in range(30):
        written = Measured(step=chance.randrange(20), values={key: chance.random() for key in chance.sample("abcd", 2)})
        report(run, written)
        table |= {(key, written.step): (run.cursor, value) for key, value in written.values.items()}
    assert run.write_set.count() == 2
    assert run.chunk_set.exists()

    for keys, after in [(None, 0), (["b", "unknown"], 0), (None, 17)]:
        read = [(key, p["step"], p["value"]) for key, points in storage.read(run, keys, after).items() for p in points]
        assert read == [
            (key, step, value)
            for (key, step), (number, value) in sorted(table.items())
            if number > after and key in (keys or key)
        ]


def test_the_quick_way_in_stores_what_the_plain_one_does(admin, monkeypatch):
    def stored(run):
        run.refresh_from_db()
        curves = {key: points[["number", "step", "value"]].tolist() for key, points in storage.read(run).items()}
        return curves, run.cursor, run.step, run.staged_writes, run.staged_points

    monkeypatch.setattr(storage, "MAX_STAGED_WRITES", 7)
    chance, (quick, plain) = random.Random(0), (lifecycle.open_fed_run(name, admin) for name in ("quick", "plain"))
    for _ in range(40):
        keys = (chance.sample(["a", "b\0", "é,{}", "NULL"], chance.randrange(4)) for _ in range(chance.randrange(4)))
        steps = [(chance.randrange(30), {key: chance.random() for key in some}) for some in keys]
        feed_points(quick.pk, steps, admin)
        feed(plain.pk, [Measured(step=step, values=values) for step, values in steps])
        assert stored(quick) == stored(plain)
    assert quick.chunk_set.exists()


@pytest.mark.parametrize("history", mostly_slow(["plain", "a spike is overwritten", "a spike is superseded"]))
def test_a_chart_from_outlines_has_the_spikes_of_the_whole_curve(admin, monkeypatch, history):
    monkeypatch.setattr(storage, "MAX_STAGED_POINTS", 500)
    run, values = lifecycle.open_fed_run("long", admin), np.random.default_rng(0).random(4200)
    values[[7, 1000, 3990, 3991, 4100]] = [9, -9, 8, 9, np.nan]
    for start in range(0, 4200, 100):
        feed_points(run.pk, [(step, {"a": values[step]}) for step in range(start, start + 100)], admin)
    if history == "a spike is overwritten":
        feed_points(run.pk, [(3991, {"a": 0.5})], admin)
    elif history == "a spike is superseded":
        feed(run.pk, [Started(step=3990, steps=0, kept_through=3991)])
    run.refresh_from_db()

    assert len(storage.outlines(run, ["a"]).get("a", ())) == (pytest.approx(740, abs=40) if history == "plain" else 0)
    chart, whole = read_stretch(run, ["a"], 50)["a"], storage.read(run)["a"]
    assert len(chart) <= 100
    assert set(map(str, chart)) <= set(map(str, whole))
    assert {0, 7, 1000, whole["step"][-1], 3991 if history == "plain" else 3990} <= set(chart["step"])
    assert np.isnan(chart["value"]).any() == np.isnan(whole["value"]).any()
    assert read_stretch(run, ["a"], 50, 990, 1089)["a"]["step"].tolist() == list(range(990, 1090))


def test_thinning_keeps_every_spike_and_shows_a_nan():
    values = np.random.default_rng(0).normal(size=50_000)
    spikes = np.arange(777, 50_000, 2500)
    values[spikes] = [50, -50] * 10
    values[spikes[0] + 1] = np.nan
    kept = thin(points_of(values), 200)["step"]
    assert {*spikes, spikes[0] + 1} <= set(kept)


@given(st.lists(st.floats(width=32), min_size=1, max_size=60), st.integers(1, 12))
def test_thinning_is_bounded_ordered_and_hides_no_fault(values, buckets):
    thinned = thin(points_of(values), buckets)
    assert len(thinned) <= 2 * buckets
    assert (np.diff(thinned["step"]) > 0).all()
    assert np.isfinite(thinned["value"]).all() == np.isfinite(values).all()
    if np.isfinite(values).all():
        assert (thinned["value"].min(), thinned["value"].max()) == (min(values), max(values))
    if buckets > 1:
        assert (thinned["step"][0], thinned["step"][-1]) == (0, len(values) - 1)
