import csv
import io
import json
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from dashboard.exports import tables
from rankwise.events import Measured
from rankwise.records import Turn
from tests.dashboard.samples import downloaded, graded_group, ids_of, report
from trainer.files import Source
from trainer.imports import Spool


@pytest.fixture
def export(api, run):
    return lambda file: downloaded(api.get(f"/api/v1/runs/{run.pk}/exports/{file}"))


def rows(data):
    return [json.loads(line) for line in data.splitlines()]


def test_curves_hold_every_point_and_no_formula(export, run):
    keys = ["=1+1", " @x", "-a", "+b", "\tc", 'a,"b"\nc']
    report(run, *(Measured(step=step, values={"reward/mean": step / 7}) for step in range(6000)))
    report(run, Measured(step=1, values=dict.fromkeys(keys, float("nan"))))
    read = list(csv.DictReader(io.StringIO(export("curves.csv").decode(), newline="")))
    assert [float(row["value"]) for row in read if row["key"] == "reward/mean"] == [step / 7 for step in range(6000)]
    assert {row["key"] for row in read if row["value"] == "nan"} == {f"'{key}" for key in keys[:-1]} | {keys[-1]}


def test_exported_curves_can_be_imported(export, run):
    keys = ["=1+1", "'=1+1", "'plain", "\tc", 'a,"b"\nc', "reward/mean"]
    report(run, *(Measured(step=step, values=dict.fromkeys(keys, step / 7)) for step in range(3)))
    with closing(Spool()) as spool:
        assert spool.read([Source.of_bytes(export("curves.csv"), "curves.csv")]).problems == []
        read = {(point.key, point.step, point.value) for points in spool.take_points() for point in points}
    assert read == {(key, step, step / 7) for key in keys for step in range(3)}


@pytest.mark.parametrize(("table", "count"), [("rollouts", 15), ("annotations", 2)])
def test_parquet_and_jsonl_hold_the_same_rows_across_batches(export, api, run, monkeypatch, table, count):
    assert pq.read_table(io.BytesIO(export(f"{table}.parquet"))).num_rows == 0
    report(
        run,
        graded_group(1).model_copy(update={"verdict": None, "credit": None}),
        graded_group(2, "a\0b"),
        graded_group(3),
    )
    group = run.group_set.get(step=2)
    for place in ({}, {"rollout_id": ids_of(group)["B"], "turn": 1}):
        api.send(f"groups/{group.pk}/annotations", {"text": "Hm."} | place)
    as_json = rows(export(f"{table}.jsonl"))
    monkeypatch.setattr(tables, "BATCH_BYTES", 1)
    assert (len(as_json), pq.read_table(io.BytesIO(export(f"{table}.parquet"))).to_pylist()) == (count, as_json)


def test_pairs_and_sft_data_follow_the_grader_or_the_people(export, api, run):
    finished = graded_group()
    texts = ["failed", "sloppy", "tidy", "tidy", "broken"]
    rollouts = [
        one.model_copy(update={"turns": (*one.turns, Turn(text=text))})
        for one, text in zip(finished.group.rollouts, texts, strict=True)
    ]
    report(run, finished.model_copy(update={"group": finished.group.model_copy(update={"rollouts": tuple(rollouts)})}))
    ids = ids_of(run.group_set.get())
    api.send(f"groups/{run.group_set.get().pk}/rankings", {"order": [[ids["B"]], [ids["C"], ids["D"]]]})

    for by, order in (("grader", ["tidy", "sloppy"]), ("people", ["sloppy", "tidy"])):
        (pair,), (best,) = rows(export(f"preferences-{by}.jsonl")), rows(export(f"sft-{by}.jsonl"))
        assert [pair[side][-1]["content"] for side in ("chosen", "rejected")] == order
        assert [message["role"] for message in pair["prompt"] + pair["chosen"]] == ["user", "assistant"] * 2
        assert best["messages"] == pair["prompt"] + pair["chosen"]
        assert pair.get("blind") == best.get("blind") == (by == "people" or None)

    api.send(f"groups/{run.group_set.get().pk}/rankings", {"order": [[ids["C"]], [ids["B"]]]})
    (pair,) = rows(export("preferences-people.jsonl"))
    assert (pair["chosen"][-1]["content"], pair["blind"]) == ("tidy", False)


@pytest.mark.parametrize(("use", "order"), [("evaluation", ["C", "B"]), ("trained", ["BCD"])])
def test_held_out_groups_and_mere_ties_give_no_training_data(export, api, run, use, order):
    report(run, graded_group().model_copy(update={"use": use}))
    group = run.group_set.get()
    api.send(f"groups/{group.pk}/rankings", {"order": [[ids_of(group)[one] for one in tie] for tie in order]})
    assert (group.rankings.count(), export("sft-people.jsonl")) == (1, b"")
