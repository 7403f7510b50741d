"""Real processes are killed, frozen or starved of disk in mid-run."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import httpx
import psutil
import pytest
from django.db import DatabaseError, connection, transaction
from django.utils import timezone
from safetensors.torch import load_file
from torch.testing import assert_close

from dashboard.ingest import batches
from dashboard.launching.launch import queue_run
from dashboard.metrics import storage
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from tests.dashboard.samples import report, reward
from tests.runs import bodies, curve, launch, weights
from tests.tiny import tiny_run
from tests.workers.harness import ENDLESS, Up, alive, eventually
from tests.workers.rig import reaches, start_worker
from trainer.config import RunConfig
from trainer.reporting.event_log import read_events
from workers import recovery

pytestmark = pytest.mark.slow


class Watched:
    """The only run of an `up`, as a script sees it."""

    def __init__(self, up: Up) -> None:
        self.up = up

    def call(self, path: str, method: str = "GET", **request) -> httpx.Response:
        def answer() -> httpx.Response | None:
            with self.up.api() as api, suppress(httpx.TransportError):
                response = api.request(method, path, **request)
                return None if response.status_code == 503 else response.raise_for_status()

        return eventually(answer)

    def until(self, condition) -> dict:
        def look() -> dict | None:
            run = self.call("runs/1").json()
            assert run["status"] != "failed", run["cause"]
            return run if condition(run) else None

        return eventually(look, seconds=300)

    def goes_on(self, attempt: int) -> None:
        """Until it is one step past a checkpoint, so that the next death has something to supersede."""
        began = self.until(lambda run: run["attempt"] == attempt and run["phase"] == "sampling")["step"]
        assert self.until(lambda run: run["step"] > began + 1 and run["step"] % 3 == 2)["attempt"] == attempt

    def kill(self, *words: str) -> None:
        """With all that it had started, which must not outlive it."""
        to_delete = [victim := self.up.descendant(*words), *victim.children(recursive=True)]
        victim.kill()
        eventually(lambda: not alive(to_delete))

    def rows(self, export: str) -> list[dict]:
        return [json.loads(line) for line in self.call(f"runs/1/exports/{export}").text.splitlines()]


def test_a_run_outlives_the_death_of_every_process_and_ends_as_an_unbroken_one(home, tmp_path):
    config = tiny_run(tmp_path, **ENDLESS)
    config = config.changed(update={"learning_rate": 1e-6}, sampling={"groups_per_step": 1}, checkpoints={"every": 3})
    with Up(home) as up:
        run = Watched(up)
        run.call("task-sets", "POST", files={"file": ("tiny.jsonl", (tmp_path / "tiny.jsonl").read_bytes())})
        run.call("runs", "POST", json={"name": "run", "config": config.model_dump(mode="json")})
        run.goes_on(attempt=1)
        newest = run.call("runs/1/groups").json()["items"][-1]["id"]
        run.call(f"groups/{newest}/annotations", "POST", json={"text": "Still here."})

        for service in ("uvicorn", "valkey.sock", "postgres -D"):
            run.kill(service)
            run.goes_on(attempt=1)
        run.kill("-m", "trainer")
        run.goes_on(attempt=2)
        run.kill("-m", "workers", "worker")
        run.goes_on(attempt=3)
        processes, token = up.descendants(), up.token
        up.stop(signal.SIGKILL)
        eventually(lambda: not alive(processes))

    (folder,) = (home / "runs").iterdir()
    with (folder / "events.jsonl").open("a") as log:
        log.write('{"number": 12345, "attempt": 3, "bo')
    with Up(home) as up:
        run, up.token = Watched(up), token
        run.goes_on(attempt=4)
        run.call("runs/1/pause", "POST")
        steps = run.until(lambda run: run["status"] == "paused")["step"]
        (rewards,) = run.call("runs/1/series", params={"key": "reward/mean"}).json()["series"]
        rollouts, notes = run.rows("rollouts.jsonl"), run.rows("annotations.jsonl")
        assert run.call(f"{up.url}/health").json()["status"] == "ok"

    unbroken = tmp_path / "unbroken"
    launch(config.changed(steps=steps, tasks={"train": [str(tmp_path / "tiny.jsonl")]}), unbroken)
    (saved,) = (folder / "checkpoints" / f"step-{steps:06}").rglob("model*.safetensors")
    assert_close(load_file(saved), weights(unbroken), rtol=0, atol=0)
    assert list(zip(rewards["steps"], rewards["values"], strict=True)) == list(curve(unbroken, "reward/mean").items())
    trained = [one for one in bodies(unbroken, "group") if one.use == "trained"]
    standing = [row for row in rollouts if not row["superseded"]]
    assert sum(row["use"] == "trained" for row in standing) == sum(len(one.group.rollouts) for one in trained)
    assert len(standing) < len(rollouts) == sum(len(one.group.rollouts) for one in bodies(folder, "group"))
    assert [note["text"] for note in notes] == ["Still here."]


def has_every_step_once(run: Run) -> bool:
    steps = storage.read(run, ["reward/mean"])["reward/mean"]["step"].tolist()
    groups = run.group_set.filter(use="trained", superseded=False, step__lte=steps[-1]).order_by("number")
    return steps == list(range(1, len(steps) + 1)) and [group.step for group in groups] == sorted(steps * 2)


def test_a_disk_that_fills_during_a_checkpoint_fails_the_run_which_resumes_once_there_is_room(home, admin, endless):
    (runs := home / "runs").mkdir(parents=True)
    small_disk = ("bwrap", "--dev-bind", "/", "/", "--size", 20 * 2**20, "--tmpfs", runs, "--die-with-parent")
    run = queue_run("run", endless, admin)
    with start_worker(home, under=small_disk) as worker:
        reaches(run, step__gte=2)
        inside = Path(f"/proc/{worker.descendant('manage.py', 'worker').pid}/root{runs}")

        def fill() -> bool:
            """Leaves room for events. It is done again and again, since a checkpoint that lands frees an old one."""
            with suppress(OSError), (inside / "filler").open("ab") as filler:
                filler.write(bytes(max(0, shutil.disk_usage(inside).free - 500_000)))
            return Run.objects.get().status == "failed"

        eventually(fill)
        failed = Run.objects.get()
        assert "could not be written. Is the disk full?" in failed.cause
        assert not list(inside.glob("*/checkpoints/.partial*"))

        (inside / "filler").unlink()
        lifecycle.resume(run.pk)
        assert has_every_step_once(reaches(run, attempt=2, step__gt=failed.step + 1))
        processes = worker.descendants()
    eventually(lambda: not alive(processes))


def test_a_worker_that_was_cut_off_and_comes_back_cannot_write_over_its_successor(home, admin, endless):
    run = queue_run("run", endless, admin)
    with start_worker(home) as first:
        reaches(run, step__gte=2)
        frozen = [psutil.Process(first.process.pid), *first.descendants()]
        trainer = first.descendant("-m", "trainer")
        try:
            send(signal.SIGSTOP, frozen)
            Run.objects.update(heartbeat_at=timezone.now() - recovery.DEAD_AFTER - timedelta(seconds=1))
            recovery.recover_silent_runs()
            with start_worker(home):
                step = reaches(run, checkpoint__attempt=2).step
                send(signal.SIGCONT, frozen[1:])  # The trainer alone, so that nobody tells it to stop.
                eventually(lambda: not alive([trainer]))
                send(signal.SIGCONT, frozen)
                first.printed("attempt 1: over")
                later = reaches(run, step__gt=step + 2)
                assert (later.status, later.attempt) == ("running", 2)
                assert has_every_step_once(later)
                attempts = [event.attempt for event, _ in read_events(home / "runs" / str(run.uuid) / "events.jsonl")]
                assert attempts == sorted(attempts)
                lifecycle.request_stop(run.pk)
        finally:
            send(signal.SIGCONT, frozen)


def test_a_worker_that_is_cut_off_while_it_stores_events_loses_its_lock(admin, monkeypatch):
    monkeypatch.setattr(batches, "IDLE_LOCK_SECONDS", 0.2)
    run = lifecycle.claim(queue_run("run", RunConfig(), admin).pk, "cut off")

    def recover() -> None:
        recovery.recover(run, "")
        connection.close()

    with pytest.raises(DatabaseError), ThreadPoolExecutor() as other, transaction.atomic():  # noqa: PT012
        report(run, reward(1, 0.5))
        other.submit(recover).result(60)
    connection.close()
    assert list(Run.objects.values_list("status", "cursor")) == [("queued", 0)]


def send(number: int, processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
