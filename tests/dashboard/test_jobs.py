"""Jobs from their forms to their pages. The worker's part runs in this process."""

import html
import re
from importlib import import_module
from itertools import count

import pytest
from django.apps import apps

from dashboard.graders import catalog
from dashboard.graders.models import Endpoint
from dashboard.ingest import batches, store_events
from dashboard.launching.launch import queue_run
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from dashboard.tasksets import catalog as task_sets
from dashboard.tasksets.models import Rubric
from rankwise.events import GroupFinished
from rankwise.grading.evidence_grader import EvidenceGrader
from rankwise.grading.protocol import Facts
from rankwise.records import Case, Finding, TaskSet, Verdict
from rankwise.settings import CreditConfig, GraderConfig
from tests.calc import TASK, calc_group
from tests.dashboard.samples import downloaded, report, words
from tests.endpoint import calls, refusal
from trainer.config import RunConfig, TasksConfig
from trainer.credit import assign_credit
from trainer.files.configs import load_config
from trainer.records.events import Examined, Saved
from trainer.reporting.event_log import read_events
from trainer.run.attempt import run_attempt
from trainer.run.jobs.exams import ExamGroup, examine
from trainer.tasks.loading import load_sets, split_sets
from workers.inputs import write_inputs

TASKS = [TASK.model_copy(update={"id": f"a/{number}?", "statement": f"Fix it, {number}."}) for number in range(3)]
# The training record has it the wrong way round, so that a re-grade has something to move.
RECORDED = EvidenceGrader(GraderConfig()).weigh(
    Facts({"sloppy": [], "tidy": [Finding(kind="oversized", message="", turn=1)]})
)
ODD = '<blink>"\0'


@pytest.fixture
def trained(admin, endpoint, monkeypatch):
    monkeypatch.setattr(batches, "IDLE_LOCK_SECONDS", 0)  # The test's one transaction is idle while a job works.
    task_sets.add("calc", "calc.jsonl", TaskSet(format="rankwise", tasks=TASKS), admin)
    Endpoint.objects.create(name="local", url=endpoint.url)
    catalog.save("judge", GraderConfig(kind="agentic", model="judge", endpoint="local"), admin)
    config = RunConfig(tasks=TasksConfig(train=["calc"]), grading={"retries": 0})
    run = lifecycle.claim(queue_run("first", config, admin).pk, "worker")
    for task in TASKS:
        group = calc_group(task).model_copy(update={"source": "calc"})
        credit = assign_credit(group, RECORDED, CreditConfig())
        report(run, GroupFinished(step=1, use="trained", group=group, verdict=RECORDED, credit=credit))
    return run


@pytest.fixture
def work(person, trained, tmp_path, monkeypatch):
    numbers = count()

    def launch_and_finish(kind, status="finished", **fields):
        posted = {"job": kind} | {f"{kind}-{name}": value for name, value in fields.items()}
        assert person.post(f"/runs/{trained.pk}/grader", posted).status_code == 302
        job, folder = lifecycle.claim(Run.objects.first().pk, "worker"), tmp_path / str(next(numbers))
        for name, value in write_inputs(job, folder).items():
            monkeypatch.setenv(name, value)
        run_attempt(load_config(folder / "config.toml"), folder, job.attempt, job=job.job)
        store_events(job.pk, job.attempt, [event for event, _ in read_events(folder / "events.jsonl")], 0)
        job.refresh_from_db()
        assert job.status == status, job.cause
        return job

    return launch_and_finish


def test_a_regrade_shows_what_would_move_and_leaves_the_training_record_alone(person, api, trained, work):
    record = api.get(f"/api/v1/runs/{trained.pk}/groups").json()
    job = work("regrade", grader="judge@1", groups=2)
    assert api.get(f"/api/v1/runs/{trained.pk}/groups").json() == record
    assert [run["id"] for run in api.get("/api/v1/runs").json()["items"]] == [trained.pk]

    results = words(person.get(job.get_absolute_url()))
    assert "would move 2 of 2" in results
    assert "would change 4 of 4" in results
    assert "training record 0 on 2 pairs" in results
    group = f"{trained.group_set.latest('pk').get_absolute_url()}?regrade={job.pk}"
    assert re.search(r"A #1 T1 .* trained on #2, 0.316", words(person.get(group)))
    assert "read path facts.txt" in words(person.get(f"{group}&view=grader"))
    assert "Graded by judge@1" in words(person.get(group))


@pytest.mark.slow
@pytest.mark.parametrize(("biased", "shown"), [(False, "1.00 on 3 pairs .* 50.0%"), (True, "0 on 3 pairs .* 100%")])
def test_an_order_check_tells_a_fair_grader_from_one_that_favours_the_first(person, endpoint, work, biased, shown):
    if biased:
        endpoint.default = calls("submit", answer="P1: scores 5 5 5 5 5 rank 1\nP2: scores 5 5 5 5 5 rank 2")
    job = work("regrade", grader="judge@1", groups=9, both_ways="on")
    assert re.search(f"opposite order {shown}", words(person.get(job.get_absolute_url())))


def test_a_fallback_is_shown_with_its_cause_and_a_model_s_text_stays_text(person, trained, endpoint, work):
    endpoint.script.append(calls(ODD, **{ODD: ODD}))
    endpoint.default = refusal(500, ODD)
    job = work("regrade", "failed", grader="judge@1", groups=1)
    results = person.get(job.get_absolute_url())
    assert ("1 group fell back. The endpoint answered 500" in words(results), "<blink" in results.text) == (True, False)
    page = person.get(f"{trained.group_set.latest('pk').get_absolute_url()}?regrade={job.pk}&view=grader").text
    assert "The endpoint answered 500: &lt;blink&gt;&quot;␀" in page
    assert "<blink" not in page


@pytest.mark.slow
def test_a_regrade_with_a_refused_key_fails_says_why_and_moves_nothing(person, api, endpoint, work):
    endpoint.default = refusal(401, "No.")
    job = work("regrade", "failed", grader="judge@1", groups=2)
    page, totals = words(person.get(job.get_absolute_url())), api.read(f"regrades/{job.pk}")
    assert "This job failed The grader cannot work. The endpoint refused the key, with status 401" in page
    assert 'Only an admin can change the key of "local", under Graders' in html.unescape(page)
    assert endpoint.origin not in page
    assert ("would move 0 of 0" in page, "no pairs" in page) == (True, False)
    assert "status 401" in api.read(f"runs/{job.pk}")["cause"]
    assert (totals["shifted"], list(totals["causes"].values())) == (0, [totals["fallbacks"]])

    job.regrade_set.update(shift=0.1, cause="")  # As they were first stored.
    import_module("dashboard.jobs.migrations.0002_fallback_causes").name_causes(apps, None)
    assert api.read(f"regrades/{job.pk}") == totals


@pytest.mark.slow
def test_rubrics_are_written_edited_kept_and_handed_to_the_trainer(person, trained, work, tmp_path):
    refused = person.post(f"/runs/{trained.pk}/grader", {"job": "rubrics", "rubrics-pass_rate": 0.8})
    assert "No task of this run passed in 80%" in refused.text
    assert "a/2?" in person.get(work("rubrics", pass_rate=0.6).get_absolute_url()).text

    page = Rubric.objects.get(task="a/0?").get_absolute_url()
    assert "[stray_file]" in person.get(page).text
    assert "Line 2" in person.post(page, {"text": "solution:\nOops"}).text
    assert "changed while you were editing" in person.post(page, {"text": "solution:\n- Old.", "based_on": "x"}).text
    person.post(page, {"text": "solution:\r\n- 2 Mine."})
    work("rubrics", pass_rate=0.6)

    write_inputs(trained, tmp_path)
    split = split_sets(trained.run_config.tasks, load_sets(trained.run_config.tasks, tmp_path / "tasks", print), print)
    texts = {item.task.id: item.task.rubric.solution[0].text for item in split.train + split.held_out}
    assert texts == {"a/0?": "Mine."} | dict.fromkeys(["a/1?", "a/2?"], "Changes only what the fix needs.")


@pytest.mark.slow
def test_a_grader_is_taught_from_a_regrade_s_transcripts_then_saved(person, trained, work, tmp_path):
    form = {"source": trained.pk, "teaching.teacher": "stored", "steps": 5}
    assert "a valid agentic verdict" in person.post("/jobs/teach", form).text
    person.post("/jobs/teach", form | {"source": work("regrade", grader="judge@1", groups=9).pk})
    job = lifecycle.claim(Run.objects.get(job="teach").pk, "worker")
    clone = person.get("/jobs/teach", {"clone": job.pk})
    assert [source for source, chosen in clone.context["sources"] if chosen] == [trained]
    assert dict(clone.context["main_settings"])["Steps"].value == "5"
    write_inputs(job, tmp_path)
    cases = [Case.model_validate_json(line) for line in (tmp_path / "cases.jsonl").read_bytes().splitlines()]
    assert [(case.verdict.grader, case.task.id == case.group.task) for case in cases] == [("judge@1", True)] * 3

    exam = examine([ExamGroup(case.group, case.verdict, case.verdict) for case in cases], "the judge")
    report(job, Examined(step=5, exam=exam), Saved(kind="final", step=5, path="/models/taught"))
    assert "After step 5 3 /3 3 /3 3 /3 1.00 on 3 pairs" in words(person.get(f"/runs/{job.pk}/results"))
    assert 'value="/models/taught"' in person.get(f"/graders/new?taught_by={job.pk}").text

    assert "no valid verdict" not in words(person.get(f"/runs/{job.pk}/results"))
    failure = Verdict(grader="student", error="It gave no answer.")
    report(
        job, Examined(step=6, exam=examine([ExamGroup(case.group, case.verdict, failure) for case in cases], "judge"))
    )
    assert "The taught model gave no valid verdict" in words(person.get(f"/runs/{job.pk}/results"))


def test_an_export_holds_each_group_with_its_task_and_verdict(person, trained):
    cases = [
        Case.model_validate_json(line)
        for line in downloaded(person.get(f"/api/v1/runs/{trained.pk}/exports/groups.jsonl")).splitlines()
    ]
    assert [(case.task.id, case.verdict, len(case.group.rollouts)) for case in cases] == [
        (task.id, RECORDED, 3) for task in TASKS
    ]


@pytest.mark.slow
def test_every_page_about_graders_opens_and_needs_nothing_inline(person, trained, work):
    job = work("regrade", groups=1)
    paths = ["/graders", "/graders/new", "/graders/judge", "/jobs", "/jobs/teach", "/rubrics", "/endpoints/local"]
    for path in [*paths, f"/runs/{trained.pk}/grader", *(f"/runs/{job.pk}/{tab}" for tab in ("config", "log"))]:
        response = person.get(path)
        assert response.status_code == 200, path
        assert not re.search(r"<style| style=| on\w+=|<script(?![^>]* src=\"/static/)", response.text), path


def test_a_script_saves_a_version_and_regrades_what_people_ranked(api, trained):
    group, path = trained.group_set.first(), f"runs/{trained.pk}/regrades"
    assert api.send("graders", {"name": "judge", "settings": {"max_reverts": 3}}).json()["label"] == "judge@2"
    assert "that people ranked" in api.send(path, {"grader": "judge", "pick": "ranked"}).json()["detail"]
    assert "No grader is saved" in api.send(path, {"grader": "judge@9"}).json()["detail"]
    api.send(f"groups/{group.pk}/rankings", {"order": [[pk] for pk in group.rollouts.values_list("pk", flat=True)[:2]]})
    job = api.send(path, {"grader": "judge", "pick": "ranked"}).json()
    assert (job["steps"], job["config"]["grader"]["name"], api.read(f"regrades/{job['id']}")["groups"]) == (
        1,
        "judge@2",
        0,
    )
