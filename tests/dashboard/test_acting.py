"""Tasks, blocks, forks, checkpoints, and runs side by side."""

import io
import tarfile

import pytest

from dashboard.launching.launch import queue_run
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from tests.dashboard.samples import downloaded, graded_group, report, reward, words
from trainer.config import RunConfig
from trainer.learning.checkpoints import State, latest_checkpoint, save_checkpoint
from trainer.records.events import Saved
from trainer.records.progress import Progress
from trainer.tasks.demo import generate_tasks
from workers.inputs import prepare_fork

TASK = generate_tasks(train=1, held_out=0)[0].id


def sampled(step, task, outcomes, use="dropped"):
    group = graded_group(step).group
    rollouts = tuple(
        one.model_copy(update={"outcome": outcome}) for one, outcome in zip(group.rollouts, outcomes, strict=False)
    )
    changes = {"group": group.model_copy(update={"task": task, "rollouts": rollouts}), "verdict": None, "credit": None}
    return graded_group(step).model_copy(update=changes | {"use": use})


def test_tasks_are_told_apart_by_how_often_they_pass(person, api, run):
    report(
        run,
        sampled(1, "hard", ["failed"] * 2),
        sampled(1, "easy", ["passed", "broken"]),
        sampled(1, "lost", ["broken"]),
    )
    report(run, sampled(1, TASK, ["failed", "failed"]), sampled(4, TASK, ["passed", "failed"]))
    listed = {
        name: api.read(f"runs/{run.pk}/tasks", standing=name)["items"] for name in ("never", "always", "sometimes")
    }
    assert {name: [(row["task"], row["pass_rate"]) for row in rows] for name, rows in listed.items()} == {
        "never": [("hard", 0)],
        "always": [("easy", 1)],
        "sometimes": [(TASK, 0.25)],
    }
    page = run.group_set.last().task_url
    assert "Earliest 0 of 2 passed at step 1" in words(person.get(page))
    assert person.get(page.replace("/task?", "/task.json?")).json()["series"][0]["values"] == [0, 0.5]


def test_only_a_task_of_the_run_is_blocked_and_it_can_be_unblocked(person, api, run):
    report(run, sampled(1, TASK, ["failed"]))
    assert api.send(f"runs/{run.pk}/blocks", {"source": "demo", "task": "typo"}).status_code == 422
    assert "Blocked by admin" in person.post(run.group_set.get().task_url, {"command": "block"}, follow=True).text
    (block,) = api.read(f"runs/{run.pk}/blocks")["items"]
    assert api.read(f"runs/{run.pk}/tasks", standing="blocked")["count"] == 1
    api.send(f"blocks/{block['id']}", method="DELETE")
    assert not run.blocks.exists()


@pytest.fixture
def checkpoint(run, tmp_path):
    state = State(config=run.run_config, progress=Progress(step=5, evaluated=0), last_event=40)
    folder = save_checkpoint(
        tmp_path / str(run.uuid), state, lambda folder: (folder / "weights").write_bytes(b"w" * 700)
    )
    report(run, Saved(kind="checkpoint", step=5, path=str(folder)))
    return run.checkpoint_set.get()


def test_a_checkpoint_downloads_as_a_tar_where_the_server_has_it(api, run, checkpoint, tmp_path):
    path = f"/api/v1/checkpoints/{checkpoint.pk}/download"
    with tarfile.open(fileobj=io.BytesIO(downloaded(api.get(path)))) as archive:
        assert archive.extractfile("step-000005/weights").read() == b"w" * 700
        assert len(archive.getnames()) == 2
    (tmp_path / str(run.uuid)).rename(tmp_path / "elsewhere")
    assert "It is on worker worker-1" in api.get(path).json()["detail"]


def test_a_fork_changes_settings_keeps_the_model_and_shows_its_lineage(person, api, run, checkpoint, tmp_path):
    path = f"checkpoints/{checkpoint.pk}/fork"
    refused = api.send(path, {"name": "fork", "config": {"steps": 5, "model": {"lora_rank": 8}}}).json()
    assert sorted(refused["problems"]) == ["model.lora_rank", "steps"]
    made = api.send(path, {"name": "fork", "config": {"credit": {"mode": "binary"}}}).json()
    assert (made["parent_id"], made["step"], made["config"]["steps"], made["config"]["credit"]["mode"]) == (
        run.pk,
        5,
        10,
        "binary",
    )
    assert "Forked from repair at step 5" in words(person.get(f"/runs/{made['id']}"))
    assert "From step fork queued 5" in words(person.get(f"/runs/{run.pk}/checkpoints"))

    assert prepare_fork(Run.objects.get(pk=made["id"]), tmp_path / "fork", "another worker")
    state = latest_checkpoint(tmp_path / "fork" / "checkpoints").state
    assert (state.progress.step, state.last_event) == (5, 0)
    assert latest_checkpoint(tmp_path / str(run.uuid)).state.last_event == 40


def test_a_fork_may_drop_the_warm_start_but_not_change_it(api, checkpoint):
    path = f"checkpoints/{checkpoint.pk}/fork"
    refused = api.send(path, {"name": "fork", "config": {"warm_start": {"steps": 77, "learning_rate": 0.07}}}).json()
    assert sorted(refused["problems"]) == ["warm_start.learning_rate", "warm_start.steps"]
    assert api.send(path, {"name": "fork", "config": {"warm_start": {"steps": 0}}}).status_code == 201


def test_a_fork_whose_checkpoint_is_gone_waits_for_that_worker_and_then_fails(person, run, checkpoint, tmp_path):
    form = f"/runs/new?fork={checkpoint.pk}"
    person.post(form, person.get(form).context["draft"].values)
    (tmp_path / str(run.uuid)).rename(tmp_path / "elsewhere")
    for worker, status in (("another worker", "queued"), ("worker-1", "failed")):
        assert not prepare_fork(checkpoint.forks.get(), tmp_path / "fork", worker)
        assert checkpoint.forks.get().status == status


def test_seeds_become_a_mean_with_a_band_and_only_differing_settings_are_listed(person, api, admin):
    runs = []
    for seed, mode, values in ((0, "binary", [0.25, 0.5, 1]), (1, "binary", [0.75, 0.5]), (0, "redistribute", [1])):
        runs.append(lifecycle.claim(queue_run(mode, RunConfig(seed=seed, credit={"mode": mode}), admin).pk, "w"))
        report(
            runs[-1],
            *(reward(step, value) for step, value in enumerate(values)),
            sampled(3, "held", ["passed"], "evaluation"),
        )
    ids = [run.pk for run in runs]
    arms = api.read("compare", run=ids, key="reward/mean")["items"]
    assert [(arm["run_ids"], arm["settings"]) for arm in arms] == [
        (ids[:2], {"seed": "0, 1", "credit.mode": "binary"}),
        (ids[2:], {"seed": "0", "credit.mode": "redistribute"}),
    ]
    band = {"mean": [0.5, 0.5], "low": [0.25, 0.5], "high": [0.75, 0.5]}
    assert arms[0]["series"] == [{"key": "reward/mean", "steps": [0, 1], "times": [0, 1], "xs": [0, 1], **band}]
    assert words(person.post("/compare", {"run": ids}, follow=True)).count("1 of 1 passed at step 3") == len(arms)


def test_runs_are_tagged_and_archived(person, api, run):
    person.post("/", {"command": "tag", "tag": " baseline ", "run": run.pk})
    assert [len(person.get(f"/?tag={tag}").context["rows"]) for tag in ("baseline", "other")] == [1, 0]
    assert api.send(f"runs/{run.pk}", {"archived": True}, "PATCH").json()["tags"] == ["baseline"]
    assert [len(person.get(path).context["rows"]) for path in ("/", "/?status=archived")] == [0, 1]
