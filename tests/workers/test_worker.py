"""A real `rankwise worker`, a real broker and the real trainer."""

import shutil
import signal
from pathlib import Path

import pytest

from dashboard import queue
from dashboard.exports import views
from dashboard.fleet.deletion import delete_run
from dashboard.jobs.launch import NewRegrade, queue_regrade
from dashboard.launching.launch import queue_run
from dashboard.runs import lifecycle
from dashboard.runs.models import Checkpoint, Run
from dashboard.tasksets import catalog
from dashboard.tasksets.models import TaskSet
from rankwise import records
from tests.dashboard.samples import downloaded
from tests.workers.harness import TASK, alive, eventually
from tests.workers.rig import reaches, start_worker

pytestmark = pytest.mark.slow


def test_one_run_trains_at_a_time_and_once_while_short_jobs_go_ahead(home, admin, endless):
    with start_worker(home):
        first = queue_run("first", endless, admin)
        queue.train(first.pk)
        reaches(first, status="running")
        second = queue_run("second", endless.model_copy(update={"steps": 1}), admin)
        queue.train(first.pk)

        uploaded = catalog.add("mine", "mine.jsonl", records.TaskSet(format="rankwise", tasks=(TASK,)), admin)
        assert eventually(lambda: TaskSet.objects.get(pk=uploaded.pk).report).reference_passed == 1
        reaches(first, step__gte=2)
        delete_run(reaches(queue_regrade(first, NewRegrade(grader="evidence"), admin), status="finished"), admin)
        assert dict(Run.objects.values_list("name", "status")) == {"first": "running", "second": "queued"}

        lifecycle.request_stop(first.pk)
        reaches(second, status="finished")  # Its message was dropped, so the poll sent it again.
        assert list(Run.objects.order_by("pk").values_list("status", "attempt")) == [("stopped", 1), ("finished", 1)]


def test_a_run_outlives_its_workers_and_no_process_does(home, admin, endless):
    run = queue_run("run", endless, admin)
    with start_worker(home) as worker:
        reaches(run, step__gte=2)
        processes = worker.descendants()
        worker.stop(signal.SIGKILL)
        eventually(lambda: not alive(processes))
    saved = Checkpoint.objects.latest("number").step

    with start_worker(home) as worker:
        reaches(run, attempt=2, checkpoint__attempt=2)
        processes = worker.descendants()
        assert worker.stop() == 0
    assert not alive(processes)
    assert reaches(run).status == "queued"
    assert Checkpoint.objects.filter(attempt=2).earliest("number").step > saved


def test_a_worker_with_its_own_data_folder_trains_and_evaluates_and_all_pages_work(home, admin, endless, client):
    client.force_login(admin)
    run = queue_run("run", endless.changed(steps=1), admin)
    with start_worker(home):
        reaches(run, status="finished")
        path = f"/checkpoints/{Checkpoint.objects.filter(kind='checkpoint').latest('number').pk}/evaluate"
        assert "No task set is named" in client.post(path, {"tasks.held_out": "none"}).text
        results = client.post(path, {"tasks.held_out": "tiny", "evaluation.samples": 4})["Location"]
        job = reaches(Run.objects.get(job="evaluate"), status="finished")
        exported = client.post(path.replace("evaluate", "export"))["Location"]
        model = reaches(Run.objects.get(job="export"), status="finished").checkpoint_set.get()
    assert f"/checkpoints/{model.pk}/download" in client.get(exported).text
    assert {"README.md", "model.safetensors"} <= {file.name for file in Path(model.path).iterdir()}
    passed = sum(group.passed for group in job.group_set.all())
    assert f"{passed} of 32 rollouts passed" in client.get(results).text
    assert "pass@4" in client.get(f"/runs/{run.pk}/checkpoints").text

    shutil.rmtree(home)  # The web server could not have read it on another machine.
    group = run.group_set.filter(use="trained").first()
    tabs = ("groups", "tasks", "review", "export", "search?q=add", "grader", "checkpoints", "config", "log")
    pages = [run.get_absolute_url(), group.task_url, "/workers", "/storage", *(f"/runs/{run.pk}/{tab}" for tab in tabs)]
    pages += [f"{group.get_absolute_url()}?view={view}" for view in ("patch", "transcript", "tokens")]
    assert {page: client.get(page).status_code for page in pages} == dict.fromkeys(pages, 200)
    assert all(downloaded(views.download(run, file)) for file in ("curves.csv", "rollouts.jsonl", "groups.jsonl"))
    assert Run.objects.get(pk=run.pk).disk_bytes > 100_000
