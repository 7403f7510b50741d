import gzip
import json
from itertools import product

import pytest

from rankwise.records import Case
from tests.calc import calc_group
from tests.foreign_files import dialogue, read, swe_report, trajectory, trial
from tests.saving import as_csv, as_lines, as_parquet
from trainer.files import Row
from trainer.imports import summarise
from trainer.imports.records import fingerprint

ROWS = [{"task": "t", "messages": dialogue(reply), "reward": float(reply == "4")} for reply in "445"]
COPIES = {
    "the same bytes": as_lines(ROWS),
    "gzipped": gzip.compress(as_lines(ROWS)),
    "as CSV": as_csv(ROWS),
    "as Parquet, in another order": as_parquet(ROWS[::-1]),
    "an earlier state": as_lines(ROWS[:1]),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_a_copy_adds_nothing_and_twins_in_one_file_stay(copy):
    imported = read({"/backup/x.json": copy, "/x.jsonl": as_lines(ROWS)})
    assert (imported.outcomes, imported.copies) == ({"t": ["passed", "passed", "failed"]}, ["/backup/x.json"])


def test_the_same_reply_in_two_shards_or_under_two_seeds_counts_twice():
    other = ROWS[0] | {"messages": dialogue("6")}
    assert len(read({"/0.jsonl": as_lines(ROWS[1:]), "/1.jsonl": as_lines([ROWS[0], other])}).rollouts) == 4
    assert len(read({f"/{seed}.json": as_lines([ROWS[0] | {"seed": seed}]) for seed in (1, 2)}).rollouts) == 2


@pytest.mark.parametrize(
    "shared",
    [
        {"task": "t", "messages": dialogue("A long reply. " * 200)},
        {"id": "t", "epoch": 1, "messages": dialogue("4"), "scores": {}, "uuid": "NWbP3qjdE2rQ5ZxTk7vLgA"},
    ],
)
def test_files_that_overlap_share_a_row_that_cannot_have_come_about_twice(shared):
    files = {f"/{n}.jsonl": as_lines([shared, shared | {"messages": dialogue(str(n))}]) for n in (1, 2)}
    assert len(read(files).rollouts) == 3


def test_a_link_to_a_folder_or_a_file_adds_nothing(tmp_path):
    (folder := tmp_path / "run").mkdir()
    (folder / "x.jsonl").write_bytes(as_lines(ROWS))
    (folder / "latest.jsonl").symlink_to("x.jsonl")
    (tmp_path / "link").symlink_to(folder)
    assert summarise([folder, tmp_path / "link", tmp_path / "link/x.jsonl"]).rollouts == 3


@pytest.mark.parametrize(
    "copies",
    [
        {"/a/t-1/t-1.traj copy.json": trajectory("x")},
        {"/0/t-1.traj.json": trajectory("x")},
        {"/a copy/t-1/t-1.traj.json": trajectory("x"), "/a copy/report.json": swe_report(True)},
    ],
)
def test_a_copy_of_a_trajectory_costs_it_no_label(copies):
    imported = read(copies | {"/a/t-1/t-1.traj.json": trajectory("x"), "/a/report.json": swe_report(True)})
    assert (imported.outcomes, imported.problems) == ({"t-1": ["passed"]}, [])


def test_a_copy_of_an_export_a_job_or_a_file_named_after_its_step_adds_nothing():
    export, dump = (
        Case(group=calc_group()).model_dump_json().encode(),
        as_lines([{"input": "a", "output": "b", "score": 1}]),
    )
    assert len(read({"/a.jsonl": export, "/b.jsonl": export}).groups) == 1
    assert len(read(trial("a", 1, job="/run1") | trial("a", 1, job="/run2")).rollouts) == 1
    assert len(read({"/7.jsonl": dump, "/7 (1).jsonl": dump, "/8.jsonl": dump}).rollouts) == 2


@pytest.mark.parametrize(
    "name", ["seed{}.jsonl", "out_rank_{}.jsonl", "run{}/x.jsonl", "{}.jsonl", "{}/x.jsonl", "x-0{}-of-12.jsonl"]
)
@pytest.mark.parametrize("copies", [[], ["y.jsonl"], ["b/{}"]])
def test_seeds_that_happen_to_agree_all_count_and_their_copies_do_not(name, copies):
    seeds = [name.format(number) for number in (1, 2, 10, 11)]
    names = seeds + [copy.format(seed) for copy in copies for seed in seeds]
    assert len(read({f"/{one}": as_lines(ROWS) for one in names}).rollouts) == 12


@pytest.mark.parametrize("original", ["x.jsonl", "seed1.jsonl"])
def test_copies_under_any_other_name_add_nothing(original):
    names = ["copy.jsonl", "y.jsonl", "x2.jsonl", "x3.jsonl", "seed1 (2).jsonl", "old1/x.jsonl", "old2/x.jsonl"]
    assert len(read({f"/run7/{name}": as_lines(ROWS) for name in [original, *names]}).rollouts) == 3


def test_rows_have_one_fingerprint_just_where_the_standard_library_spells_them_alike():
    values = [1, 2.5, "nan", "inf", "a", "\ud800", [1], [10**30], [10**30 + 1], {"a": 1, "b": [2]}, {"b": [2], "a": 1}]
    for one, other in product(values, repeat=2):
        are_alike = json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
        assert (fingerprint(Row.of(1, {"x": one})) == fingerprint(Row.of(2, {"x": other}))) == are_alike
