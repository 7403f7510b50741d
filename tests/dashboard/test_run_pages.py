import math

import pytest

from dashboard.diagnosis.advice import Adviser
from dashboard.fleet import workers
from dashboard.launching.launch import queue_run
from dashboard.runs import lifecycle
from dashboard.runs.models import Pulse, Run
from rankwise.events import Ended, Measured
from tests.dashboard.samples import graded_group, report, reward
from tests.gpus import gpus
from trainer.config import RunConfig
from trainer.records.events import Progressed, Saved
from trainer.run.hardware import Machine


def free(count):
    return Pulse(free_gpus=[gpu.uuid for gpu in gpus(count)])


def test_the_list_shows_progress_and_headline_figures_and_is_searchable(person, run):
    rates = [Measured(step=step, values={"eval/pass_rate": rate}) for step, rate in ((0, 0.4), (2, 0.625))]
    report(run, reward(1, 0.2), reward(2, math.nan), reward(3, 0.75), *rates, Progressed(phase="grading", step=3))
    page = person.get("/?q=smollm&status=running").text
    for expected in ("repair", "grading", "0.750", "62.5%", "+22 pts", "<polyline"):
        assert expected in page
    assert "No run matches" in person.get("/?q=other%00").text


def test_a_failed_run_shows_its_cause_and_can_be_resumed(person, run):
    report(run, Ended(status="failed", step=0, cause="The tasks are too hard.", traceback="File loop.py"))
    page = person.get(f"/runs/{run.pk}").text
    assert "The tasks are too hard." in page
    assert "<summary>Traceback</summary><pre>File loop.py" in page
    assert 'value="pause"' not in page
    assert person.post(f"/runs/{run.pk}/control", {"command": "resume", "tab": "run_log"})["Location"].endswith("/log")
    assert Run.objects.get().status == "queued"


def test_a_queued_run_says_why_it_waits(person, admin, run):
    path = queue_run("second", run.run_config, admin).get_absolute_url()
    assert "No worker is online" in person.get(path).text
    workers.announce("worker-1", Machine())
    assert "worker-1 is busy with “repair”" in person.get(path).text


def test_only_checkpoints_that_are_still_on_disk_are_listed(person, run):
    report(run, *(Saved(kind="checkpoint", step=n, path=f"/c/{n}") for n in (1, 2, 3, 3)))
    report(run, Saved(kind="final", step=3, path="/final"))
    listed = person.get(f"/runs/{run.pk}/checkpoints").context["checkpoints"]
    assert [checkpoint.path for checkpoint, _ in listed] == ["/final", "/c/3", "/c/2"]


def test_the_group_list_defaults_to_trained_groups_where_there_are_any(person, run):
    def listed(query=""):
        return [(group.use, group.step) for group in person.get(f"/runs/{run.pk}/groups{query}").context["page"]]

    evaluation = graded_group(0).model_copy(update={"use": "evaluation", "verdict": None, "credit": None})
    report(run, evaluation, graded_group(1), graded_group(2))
    assert listed() == listed("?step=x&use=y&sort=z&page=99") == [("trained", 2), ("trained", 1)]
    assert listed("?step=0") == listed("?use=evaluation") == [("evaluation", 0)]


def test_a_run_that_waits_for_gpus_says_how_many_and_for_whom(person, admin, queued):
    def page(**changes):
        return person.get(queue_run("wide", queued.run_config.changed(**changes), admin).get_absolute_url()).text

    workers.announce("node", Machine(gpus=gpus(4)), pulse=free(2))
    assert "No worker fits. node has 4 GPUs, and this needs 8." in page(parallel={"processes": 8})
    assert "node has no vLLM" in page(sampling={"sampler": "vllm"})
    assert "node has 1 of 4 GPUs free, and this needs 2." in page(parallel={"processes": 2})
    assert "node keeps its free GPUs for “wide”" in page()


def test_full_weights_wait_to_have_a_running_vllm_server_to_themselves(person, admin, queued):
    workers.announce("node", Machine(gpus=gpus(4)), pulse=free(4))
    config = queued.run_config.changed(vllm={"endpoint": "shared"})
    lifecycle.claim(queue_run("first", config, admin).pk, "node")
    assert workers.why_waiting(queue_run("adapter", config, admin)) == ""
    assert "“first” is using" in workers.why_waiting(
        queue_run("full", config.changed(model={"weights": "full"}), admin)
    )


@pytest.mark.parametrize(("mode", "grades"), [("binary", False), ("redistribute", True)])
def test_only_a_credit_method_that_needs_a_verdict_is_said_to_grade_or_advised_rubrics(person, admin, mode, grades):
    run = queue_run("run", RunConfig(credit={"mode": mode}), admin)
    assert ("grades nothing" in person.get(f"/runs/{run.pk}/grader").text) != grades
    assert ("grading.rubrics" in [advice.setting for advice in Adviser(run).everything_passes()]) == grades


def test_the_export_tab_leads_to_the_export_of_the_model_which_belongs_under_runs(person, run):
    assert f'under <a href="/runs/{run.pk}/checkpoints">' in person.get(f"/runs/{run.pk}/export").text
    report(run, Saved(kind="checkpoint", step=1, path="/checkpoints/step-000001"))
    for job in ("export", "evaluate"):
        page = person.post(f"/checkpoints/{run.checkpoint_set.get().pk}/{job}", follow=True)
        assert page.context["run"].job == job
        assert 'aria-current="true">Runs<' in page.text
        assert 'aria-current="true">Graders<' not in page.text
