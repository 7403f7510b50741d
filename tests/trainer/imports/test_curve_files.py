import pytest

from rankwise.errors import InputError
from tests.foreign_files import event_file, read
from tests.saving import as_lines
from trainer.imports import summarise


def chart(axis, columns, *rows):
    """As W&B exports one: each column with its band."""
    names = [axis, *(name + band for name in columns for band in ("", "__MIN", "__MAX"))]
    lines = [names, *([step, *(cell for value in values for cell in (value, "-9", "9"))] for step, *values in rows)]
    return "".join(",".join(f'"{cell}"' for cell in line) + "\n" for line in lines).encode()


def test_a_chart_of_one_run_gives_its_curves_without_their_bands():
    data = chart("Step", ["hill-3 - train/Reward", "hill-3 - loss"], (1, 0.25, ""), (2, 0.5, 3))
    assert read({"/export.csv": data}).curves == {"train/Reward": {1: 0.25, 2: 0.5}, "loss": {2: 3}}


def test_a_chart_of_several_runs_keeps_them_apart_by_name():
    data = chart("train/global_step", ["a - _step", "a - lr", "b - v2 - lr"], (1, 70, 0.5, 0.5), (2, 80, "", 0.25))
    assert read({"/export.csv": data}).curves == {"a/lr": {1: 0.5}, "b - v2/lr": {1: 0.5, 2: 0.25}}


def test_a_chart_against_time_is_read_only_if_it_has_steps():
    axis = "Relative Time (Process)"
    assert read({"/a.csv": chart(axis, ["a - _step", "a - loss"], (12.5, 3, 0.5))}).curves == {"loss": {3: 0.5}}
    refused = read({"/a.csv": chart(axis, ["a - loss"], (12, 0.5), (13, 0.5))})
    assert (refused.curves, ["no column holds steps" in problem for problem in refused.problems]) == ({}, [True])


def test_a_history_is_read_by_the_trainers_step_and_its_text_is_passed_over():
    rows = [{"_step": 0, "_runtime": 5, "train/global_step": 10, "loss": 2, "table": {"path": "x"}, "note": "hi"}]
    imported = read({"/history.jsonl": as_lines(rows)})
    assert (imported.curves, imported.problems) == ({"loss": {10: 2}}, [])


DOWNLOAD = b"Wall time,Step,Value\n1700000001.5,1,0.25\n1700000002.5,2,0.5\n"


@pytest.mark.parametrize(
    ("name", "key"),
    [("run-.-tag-train_reward.csv", "train/reward"), ("run-a-tag-my_loss (1).csv", "my_loss"), ("kl.csv", "kl")],
)
def test_tensorboards_download_is_named_by_its_file(name, key):
    assert read({f"/{name}": DOWNLOAD}).curves == {key: {1: 0.25, 2: 0.5}}


TABLES = {
    "w&b": (
        "Step,a - loss,a - loss__MIN\n",
        "1,0.25,0.25\n2,0.5,0.5\n4,1,1\n",
        "count,nats,nats\n",
        "Total,1.75,1.75\n",
    ),
    "w&b, no label": ("Step,a - loss\n", "1,0.25\n2,0.5\n4,1\n", ",nats\n", ",1.75\n"),
    "tensorboard": ("Wall time,Step,Value\n", "9,1,0.25\n10,2,0.5\n11,4,1\n", "s,count,nats\n", "Total,7,1.75\n"),
    "points": (
        "run,key,step,value\n",
        "a,loss,1,0.25\na,loss,2,0.5\na,loss,4,1\n",
        "name,name,count,nats\n",
        ",Total,7,1.75\n",
    ),
}


@pytest.mark.parametrize(("header", "rows", "units", "totals"), TABLES.values(), ids=TABLES)
def test_a_totals_row_or_a_second_header_is_named_and_gives_no_point(header, rows, units, totals):
    for text, line in ((header + units + rows, 2), (header + rows + totals, 5)):
        imported = read({"/loss.csv": text.encode()})
        assert imported.curves == {"loss": {1: 0.25, 2: 0.5, 4: 1}}
        assert {problem.partition(":")[0] for problem in imported.problems} == {f"/loss.csv, line {line}"}


# Written by TensorBoard 2.22: a plain 0, three kinds of scalar tensor, two floats, a text and a histogram.
EVENTS = bytes.fromhex(
    "0f000000000000006d532b091a0d627261696e2e4576656e743a32fc9851297b000000000000001bf7cfce090000000065cdcd4110ac022a"
    "6d0a080a016115000000000a0d0a0162420808012a040000c0bf0a110a0163420c080232089a9999999999b93f0a0d0a0164420808012204"
    "000000400a110a0165420c08012a080000803f000000400a0d0a0166420808074204746578740a0e0a01672a0919000000000000f03f7ac3"
    "aeea"
)


def test_only_the_scalars_of_an_event_file_are_read():
    imported = read({"/events.out.tfevents.1": EVENTS})
    assert imported.curves == {"a": {300: 0}, "b": {300: -1.5}, "c": {300: 0.1}, "d": {300: 2}}
    assert imported.problems == []


def test_no_folder_of_tensorboards_overwrites_another_but_a_restart_goes_on():
    folders = {"a/tb": [1], "b/tb": [2], "c/tb": [3], "runs/one": [4], "runs/two": [5]}
    files = {f"/{folder}/events.out.tfevents.1": event_file(values) for folder, values in folders.items()}
    assert {key: curve[1] for key, curve in read(files).curves.items()} == {
        "loss": 1,
        "tb/loss": 2,
        "c/tb/loss": 3,
        "one/loss": 4,
        "two/loss": 5,
    }
    restarts = {
        "/out/runs/Dec01_00-00-00_host/events.out.tfevents.2": event_file([3], began=2e9),
        "/out/runs/Nov30_00-00-00_host/events.out.tfevents.1": event_file([1, 2]),
    }
    assert read(restarts).curves == {"loss": {1: 3, 2: 2}}


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-3], lambda data: data[:-5] + b"\x41" + data[-4:]], ids=["cut short", "another value"]
)
def test_a_damaged_event_gives_no_point_and_those_before_it_are_kept(damage):
    imported = read({"/events.out.tfevents.1": damage(event_file([0.5, -2, 3]))})
    assert imported.curves == {"loss": {1: 0.5, 2: -2}}
    assert ["damaged or cut short" in problem for problem in imported.problems] == [True]


def test_a_copy_of_a_curve_is_one_curve_and_another_run_with_its_values_is_two():
    files = {"/tb/events.out.tfevents.1": event_file([1, 2]), "/old/events.out.tfevents.1": event_file([1])}
    assert read(files).curves == {"loss": {1: 1, 2: 2}}
    assert len(read(files | {"/z/events.out.tfevents.1": event_file([1, 2], began=2e9)}).curves) == 2
    assert list(read({"/kl (1).csv": DOWNLOAD, "/kl.csv": DOWNLOAD}).curves) == ["kl"]


@pytest.mark.parametrize("names", ["loss,reward - baseline", "loss,reward__max", "loss,loss__max", "a - b,a - c__MAX"])
def test_a_table_that_only_resembles_a_chart_is_refused_with_its_columns(tmp_path, names):
    (file := tmp_path / "wide.csv").write_text(f"step,{names}\n1,0.9,0.1\n2,0.8,0.2\n")
    with pytest.raises(InputError, match=f"Found the fields step, {names.replace(',', ', ')}"):
        summarise([file])


def test_a_history_keeps_columns_that_are_named_like_a_charts():
    imported = read({"/history.csv": b"_step,reward,reward__max,reward - baseline\n1,2,3,4\n"})
    assert imported.curves == {"reward": {1: 2}, "reward__max": {1: 3}, "reward - baseline": {1: 4}}
