"""Workers, disk, deletion and health."""

from datetime import timedelta

import pytest
from django.db import OperationalError
from django.test import Client
from django.utils import timezone

from dashboard.fleet import workers
from dashboard.graders import catalog
from dashboard.launching.launch import queue_run
from dashboard.review.models import Annotation
from dashboard.rollouts.models import Rollout
from dashboard.runs import lifecycle
from dashboard.runs.models import Pulse, Run, Worker
from rankwise.events import Ended
from rankwise.settings import GraderConfig
from tests.dashboard.samples import graded_group, report, reward, words
from tests.gpus import gpus
from trainer.records.events import Saved
from trainer.run.hardware import Machine
from workers import housekeeping


@pytest.fixture
def folder(run, tmp_path):
    """Of a paused run with a checkpoint."""
    folder = tmp_path / str(run.uuid)
    for file, size in (("checkpoints/step-000001/weights", 900_000), ("final/weights", 100_000)):
        (folder / file).parent.mkdir(parents=True)
        (folder / file).write_bytes(bytes(size))
    saved = Saved(kind="checkpoint", step=1, path=str(folder / "checkpoints/step-000001"))
    report(run, reward(1, 0.5), graded_group(), saved, Ended(status="paused", step=1))
    housekeeping.measure(run, folder)
    return folder


def test_the_workers_page_shows_what_each_has_and_does_and_why_a_run_waits(person, admin, run):
    machine = Machine(gpus=gpus(1), memory=64 * 2**30, cpus=16)
    workers.announce("worker-1", machine, Pulse(free_memory=2**30, chores=["Checking <mine>."]))
    queue_run("second", run.run_config, admin)
    page = words(person.get("/workers"))
    for expected in (machine.gpus[0].name, "64.0 GB", "repair", "Checking &lt;mine&gt;.", "second", "0 of 1 GPU"):
        assert expected in page


@pytest.mark.parametrize("requeued", [False, True])
def test_forgetting_a_lost_worker_fails_the_runs_whose_files_it_had(api, run, requeued):
    workers.announce("worker-1", Machine())
    if requeued:
        lifecycle.requeue(run.pk, run.attempt)
    path = f"workers/{Worker.objects.get().pk}"
    assert "Stop it first" in api.send(path, method="DELETE").json()["detail"]
    Worker.objects.update(seen_at=timezone.now() - timedelta(days=1))
    assert api.send(path, method="DELETE").status_code == 204
    assert "worker-1, which is gone" in api.read(f"runs/{run.pk}")["cause"]


def test_a_deleted_run_takes_its_rows_and_its_folder_along_and_no_other(person, api, run, folder, tmp_path):
    (stranger := tmp_path / "11111111-1111-1111-1111-111111111111").mkdir()
    api.send(f"groups/{run.group_set.get().pk}/annotations", {"text": "Hm."})
    assert "1 annotation" in words(person.get(f"/runs/{run.pk}/delete"))
    person.post(f"/runs/{run.pk}/delete", {"command": "run"})
    housekeeping.tidy(tmp_path)
    assert not any(model.objects.exists() for model in (Run, Rollout, Annotation))
    assert list(tmp_path.iterdir()) == [stranger]


def test_deleting_checkpoints_frees_their_space_and_keeps_the_rest(api, run, folder, tmp_path):
    assert api.read(f"runs/{run.pk}")["disk_bytes"] == pytest.approx(1_000_000, abs=20_000)
    api.send(f"runs/{run.pk}/checkpoints", method="DELETE")
    housekeeping.tidy(tmp_path)
    assert api.read(f"runs/{run.pk}")["disk_bytes"] == pytest.approx(100_000, abs=20_000)
    assert [path.name for path in folder.iterdir()] == ["final"]
    assert "its checkpoints are deleted" in api.send(f"runs/{run.pk}/resume").json()["detail"]
    assert run.group_set.exists()


@pytest.mark.parametrize("what", ["", "/checkpoints"])
def test_nothing_is_deleted_that_is_in_use_or_of_somebody_else(api, colleague, run, folder, what):
    def refusal(client):
        return client.send(f"runs/{run.pk}{what}", method="DELETE").json()["detail"]

    assert "Only admin, who owns this run, or an admin" in refusal(colleague)
    api.send(f"checkpoints/{run.checkpoint_set.get().pk}/fork", {"name": "fork"})
    assert "“fork” has yet to start" in refusal(api)
    lifecycle.resume(run.pk)
    assert "Stop it first" in refusal(api)


@pytest.mark.parametrize(("model", "prunable"), [("final", True), ("checkpoints/step-000001", False)])
@pytest.mark.parametrize("user", ["policy", "grader", "saved grader"])
def test_a_model_that_is_used_elsewhere_is_not_deleted(api, admin, run, folder, model, prunable, user):
    grader = {"kind": "agentic", "model": str(folder / model)}
    if user == "saved grader":
        catalog.save("taught", GraderConfig(**grader), admin)
    else:
        changes = {"grader": grader} if user == "grader" else {"model": {"name": grader["model"]}}
        queue_run("other", run.run_config.changed(**changes), admin)
    assert api.send(f"runs/{run.pk}", method="DELETE").status_code == 409
    assert api.send(f"runs/{run.pk}/checkpoints", method="DELETE").status_code == (204 if prunable else 409)


def test_health_tells_a_degraded_server_from_a_sound_one(db, client, settings):
    assert client.get("/health").json() == {"status": "degraded", "database": True, "broker": True, "workers": 0}
    workers.announce("worker-1", Machine())
    assert client.get("/health").json()["status"] == "ok"
    settings.REDIS_URL += ".missing"
    assert client.get("/health").json() == {"status": "degraded", "database": True, "broker": False, "workers": 1}


def test_without_its_database_the_server_says_so(token, monkeypatch):
    def refuse(*_):
        raise OperationalError

    client = Client(raise_request_exception=False, headers={"Authorization": f"Bearer {token}"})
    monkeypatch.setattr("django.db.backends.utils.CursorWrapper.execute", refuse)
    health, page, script = map(client.get, ("/health", "/", "/api/v1/runs"))
    monkeypatch.undo()
    assert {health.status_code, page.status_code, script.status_code} == {503}
    assert health.json()["status"] == "down"
    assert all("database does not answer" in response.text for response in (page, script))
