"""`import_run --follow`, one poll at a time."""

import json
import random
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

import pytest

from dashboard.imports.following import Follower, mirror_new_events
from dashboard.imports.storing import Import
from dashboard.metrics import storage
from dashboard.rollouts.models import Rollout
from dashboard.runs import lifecycle
from rankwise.errors import InputError
from rankwise.events import Measured
from tests.foreign_files import event_file
from tests.saving import as_csv, as_lines
from trainer.imports import Spool, Summary, sources_of
from trainer.reporting.event_log import EventLog


def chat(number, text="", **fields):
    messages = [{"role": "user", "content": f"Task {number % 3}"}, {"role": "assistant", "content": f"é{number}{text}"}]
    return {"task": number % 3, "step": number // 12, "reward": number % 2, "messages": messages} | fields


def completion(number):
    reply = f'Line one,\n"line" {number}'
    return {"step": number // 8, "prompt": "ab"[number % 2], "completion": reply, "tests": 1.0 * (number % 4 > 1)} | {
        "advantage": 0.9 if number % 4 > 1 else -0.9
    }


def points(steps, keys=("loss", "total")):
    return [{"key": key, "step": step, "value": step / 8} for step in steps for key in keys]


FILES = {
    "chat.jsonl": as_lines(map(chat, range(20))) + b"{oops\n\n" + as_lines([chat(1), {"messages": 3}, chat(25)])[:-1],
    "windows.jsonl": b"\xef\xbb\xbf" + (as_lines(map(chat, range(14))) + b"[1]\n").replace(b"\n", b"\r\n"),
    "utf16.jsonl": as_lines(map(chat, range(14))).decode().encode("utf-16"),
    "completions.csv": as_csv([*map(completion, range(24)), completion(24) | {"step": "x"}], title="My run\n\n"),
    "curves.csv": as_csv(points(range(12))) + b"loss,x,1\n" + as_csv([{"step": 20, "value": 3, "key": "loss"}])[:-2],
    "two runs.jsonl": as_lines(one | {"run": "ab"[one["step"] == 6]} for one in points(range(9))),
    "events.out.tfevents.1": event_file([step / 4 for step in range(30)]),
}


class Followed:
    def __init__(self, admin, path, spool):
        self.run, self.said = lifecycle.open_fed_run("followed", admin), []
        self.follower = Follower(self.run, [path], spool, True, self.said.append)

    def poll(self):
        self.follower.take(self.follower.files.changed())

    @property
    def problems(self):
        return list(self.run.logline_set.filter(level="warning").values_list("message", flat=True))


@pytest.fixture
def follow(admin):
    with ExitStack() as stack:
        yield lambda path: Followed(admin, path, stack.enter_context(closing(Spool(is_live=True))))


@pytest.fixture
def bytes_read(monkeypatch):
    """Gives the bytes that were read from files since the last call."""
    counts, plain_open = [], Path.open

    class Counting:
        def __init__(self, file):
            self.file = file

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def __iter__(self):
            return iter(self.readline, b"")

        def __getattr__(self, name):
            def reading(*arguments):
                counts.append(len(data := getattr(self.file, name)(*arguments)))
                return data

            return reading if name in ("read", "readline") else getattr(self.file, name)

    def counting_open(path, mode="r", *more, **options):
        file = plain_open(path, mode, *more, **options)
        return Counting(file) if mode == "rb" else file

    monkeypatch.setattr(Path, "open", counting_open)
    return lambda: sum(counts.pop() for _ in range(len(counts)))


def append(file, data):
    with file.open("ab") as stream:
        stream.write(data)


def contents(run):
    run.refresh_from_db()
    groups = {
        (group.step, group.task): (
            group.credit,
            [(row.label, row.advantage, row.record) for row in group.rollouts.all()],
        )
        for group in run.group_set.all()
    }
    return groups, {key: one[["step", "value"]].tolist() for key, one in storage.read(run).items()}


def replies(run):
    return [row.record.turns[0].text for row in Rollout.objects.filter(group__run=run)]


@pytest.mark.parametrize("name", FILES)
def test_however_the_writes_are_cut_the_end_is_that_of_one_import(name, follow, admin, tmp_path):
    data, file = FILES[name], tmp_path / name
    file.write_bytes(data)
    whole, summary = lifecycle.open_fed_run("whole", admin), Summary()
    with closing(Spool()) as spool:
        spool.read(sources_of([file], summary.report), summary.report)
        Import(whole, summary).store(spool)
    assert any(contents(whole))

    for seed in range(4):
        file.unlink()
        followed, cuts = follow(file), random.Random(seed).sample(range(len(data)), 3 + 4 * seed)
        for start, end in pairwise([0, *sorted(cuts), len(data)]):
            append(file, data[start:end])
            followed.poll()
        followed.follower.finish()
        assert contents(followed.run) == contents(whole), seed
        assert followed.problems == summary.report.problems, seed


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.jsonl", lambda count: as_lines(chat(number, "x" * 4000) for number in range(count // 20))),
        ("a.csv", lambda count: as_csv(points(range(count), ["a long name for a curve " * 4]))),
        ("a.tfevents", lambda count: event_file([1] * 100, tag="x" * 100) * (count // 100)),
    ],
)
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_poll_reads_only_what_is_new(name, write, in_folder, follow, bytes_read, tmp_path):
    (file := tmp_path / name).write_bytes(old := write(2000))
    followed, new = follow(tmp_path if in_folder else file), write(2100)[len(old) :]
    followed.poll()
    assert bytes_read() >= len(old)
    followed.poll()
    assert bytes_read() == 0
    append(file, new)
    followed.poll()
    assert len(new) <= bytes_read() < 5 * len(new) < len(old)
    assert followed.problems == []


def test_a_poll_does_not_read_back_the_curves_that_it_extends(follow, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_bytes(as_csv(points(range(20), ["loss"])))
    (tmp_path / "a.jsonl").write_bytes(as_lines(map(chat, range(24))))
    (followed := follow(tmp_path)).poll()
    append(tmp_path / "a.csv", b"loss,20,7\n")
    append(tmp_path / "a.jsonl", as_lines([chat(13), chat(25)]))
    with monkeypatch.context() as patch:
        patch.delattr(storage, "read")
        followed.poll()
    curves = contents(followed.run)[1]
    assert (curves["loss"][-1], curves["reward/mean"]) == ((20, 7), [(0, 0.5), (1, 7 / 13), (2, 1)])
    assert followed.said[-1] == "Added 2 rollouts and 3 points."


def test_half_a_line_waits_and_a_whole_one_needs_no_line_break(follow, tmp_path):
    line = json.dumps(chat(1)).encode()
    (file := tmp_path / "a.jsonl").write_bytes(as_lines([chat(0)]) + line[:-1])
    followed = follow(file)
    for _ in range(3):
        followed.poll()
    assert (replies(followed.run), followed.problems) == (["é0"], [])
    append(file, line[-1:])
    followed.poll()
    assert replies(followed.run) == ["é0", "é1"]


@pytest.mark.parametrize("count", [10, 60, 70], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_file_that_is_written_anew_is_read_again(count, is_replaced, follow, tmp_path):
    (file := tmp_path / "a.jsonl").write_bytes(as_lines(chat(number, "old") for number in range(60)))
    (followed := follow(file)).poll()
    (new := tmp_path / "new" if is_replaced else file).write_bytes(as_lines(chat(n, "new") for n in range(count)))
    new.replace(file)
    followed.poll()
    assert (sum("new" in reply for reply in replies(followed.run)), followed.problems) == (count, [])


def test_an_edit_in_the_middle_of_a_growing_file_is_found_at_the_end(follow, tmp_path):
    rows = [chat(number) for number in range(60)]
    (file := tmp_path / "a.jsonl").write_bytes(as_lines(rows))
    (followed := follow(file)).poll()
    rows[30]["reward"] = 1
    file.write_bytes(as_lines([*rows, chat(60)]))
    followed.poll()
    followed.follower.finish()
    assert (len(replies(followed.run)), Rollout.objects.filter(outcome="passed").count()) == (61, 31)


def test_verifiers_rows_are_grouped_by_prompt_once_a_second_prompt_comes(follow, tmp_path):
    rows = [{"id": 7, "prompt": "ab"[number > 1], "completion": str(number), "reward": 1} for number in range(5)]
    followed = follow(file := tmp_path / "results.jsonl")
    for row in rows:
        append(file, as_lines([row]))
        followed.poll()
    assert [len(group.outcomes) for group in followed.run.group_set.order_by("pk")] == [2, 3]


def test_our_own_log_is_read_on_from_its_offset_and_another_in_its_place_is_refused(admin, bytes_read, tmp_path):
    log, run = EventLog(file := tmp_path / "events.jsonl"), lifecycle.open_fed_run("ours", admin)
    for step in range(3):
        size = file.stat().st_size
        log.write(Measured(step=step, values={"loss": 1}))
        bytes_read()
        mirror_new_events(run, file)
        assert bytes_read() == file.stat().st_size - size
    file.write_bytes(b"")
    with pytest.raises(InputError, match="is shorter"):
        mirror_new_events(run, file)
