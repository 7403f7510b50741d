import csv
import html
import re

import pytest

from dashboard.launching.launch import queue_run
from dashboard.runs import lifecycle
from dashboard.runs.models import Run
from rankwise.events import Measured
from tests.dashboard.cases import mostly_slow
from tests.dashboard.samples import report, words
from trainer.config import RunConfig
from trainer.records.events import Saved
from trainer.run.sweeps import parse_axes, variants

MODES = 'credit.mode = ["binary", "redistribute"]'


def test_the_form_launches_every_combination_seed_by_seed(person):
    form = {"name": "try", "seed": "7", "sweep": MODES + "\n[update]\nlearning_rate = [1e-4, 2e-4]", "seeds": "2"}
    assert "Launch 8 runs" in person.post("/runs/new/check", form).text
    assert "Compare 8 runs" in person.post("/runs/new", form, follow=True).text
    runs = list(Run.objects.order_by("pk"))
    settings = [(one.seed, one.credit.mode, one.update.learning_rate) for one in (run.run_config for run in runs)]
    assert settings == [(s, mode, rate) for s in (7, 8) for mode in ("binary", "redistribute") for rate in (1e-4, 2e-4)]
    assert runs[-1].name == "try: redistribute, learning_rate 0.0002, seed 8"
    assert len(person.get(f"/?tag={runs[0].tags[0]}").context["rows"]) == 8
    person.post("/", {"command": "stop", "run": [run.pk for run in runs]})
    assert set(Run.objects.values_list("status", flat=True)) == {"stopped"}


@pytest.mark.parametrize(
    ("sweep", "seeds", "message"),
    mostly_slow(
        [
            ("credit.mode = [binary]", "1", "Words need quotes"),
            ('credit.mode = "binary"', "1", "credit.mode: list its values in square brackets"),
            ('credit.mod = ["binary"]', "1", "Did you mean credit.mode?"),
            ("steps = [1, 0]", "1", "The run “steps 0, seed 0”: steps: Input should be greater than or equal to 1"),
            ('steps = [1, "1"]', "1", "“steps 1, seed 0” and “1, seed 0” would have the same settings"),
            ("steps.more = [1]", "1", "steps: Input should be"),
            ("credit = [{mode = 'binary'}]", "1", "vary its settings one by one"),
            ("seed = [1, 2]", "1", "give the number of seeds"),
            ('tasks.train = [["demo"], ["gone"]]', "1", 'No task set is named "gone"'),
            (MODES, "51", "That makes 102 runs"),
            (MODES, "x", "Seeds must be a whole number"),
        ]
    ),
)
def test_a_faulty_sweep_launches_nothing_and_keeps_what_was_typed(person, sweep, seeds, message):
    assert message in html.unescape(person.post("/runs/new/check", {"sweep": sweep, "seeds": seeds}).text)
    page = html.unescape(person.post("/runs/new", {"sweep": sweep, "seeds": seeds}).text)
    assert message in page
    assert f">{sweep}</textarea>" in page
    assert not Run.objects.exists()


def test_a_member_cannot_vary_the_model_into_a_folder(colleague):
    refused = colleague.send("sweeps", {"name": "x", "vary": {"model.name": ["some/model", "/srv/private"]}})
    assert "An admin must be the first" in refused.json()["problems"]["model.name"]
    assert not Run.objects.exists()


def test_values_that_a_saved_grader_would_override_are_refused(api):
    api.send("graders", {"name": "warm", "settings": {"temperature": 0.7}})
    new = {"name": "x", "config": {"grader": {"name": "warm"}}, "vary": {"grader.temperature": [0.2, 0.7]}}
    assert "would have the same settings" in api.send("sweeps", new).json()["detail"]


@pytest.mark.parametrize(
    ("axes", "label"),
    [
        ('agent.thinking = ["auto"]\nmodel.device = ["auto"]', 'thinking "auto", device "auto"'),
        (
            "update.learning_rate = [1]\nteaching.learning_rate = [1]",
            "update.learning_rate 1, teaching.learning_rate 1",
        ),
    ],
)
def test_a_label_says_enough_to_tell_its_axes_apart(axes, label):
    assert variants(RunConfig(), parse_axes(axes), 1)[0].label == f"{label}, seed 0"


def test_one_weight_of_a_table_can_be_varied():
    config = RunConfig().changed(credit={"terms": {"other": 1}})
    made = variants(config, parse_axes("credit.terms.Lint = [0, 2]"), 1)
    assert [one.config.credit.terms for one in made] == [{"other": 1, "Lint": 0}, {"other": 1, "Lint": 2}]


@pytest.fixture
def forks(api, run):
    """Two modes times three seeds. The last has not begun."""
    report(run, Saved(kind="checkpoint", step=0, path="/checkpoints/step-000000"))
    new = {"name": "study", "vary": {"credit.mode": ["binary", "redistribute"]}, "seeds": 3, "config": {"steps": 5}}
    made = api.send("sweeps", new | {"checkpoint_id": run.checkpoint_set.get().pk}).json()
    assert {(one["parent_id"], one["steps"]) for one in made["items"]} == {(run.pk, 5)}
    assert api.read("runs", tag=made["tag"])["count"] == made["count"] == 6
    ids = [one["id"] for one in made["items"]]
    for pk, rate in zip(ids[:5], (0.5, 0.25, 0.6, 0.25, 0.7), strict=True):
        evaluations = (Measured(step=step, values={"eval/pass_rate": value}) for step, value in ((0, 0.1), (5, rate)))
        report(lifecycle.claim(pk, "worker"), *evaluations)
    return ids


def test_forks_of_one_checkpoint_are_compared_by_arm_with_intervals(person, forks):
    page = words(person.get("/compare", {"run": forks}))
    assert "binary 3 5 0.600 0.352 to 0.848 – " in page  # t(2) = 4.303, and the standard error is 0.0577.
    assert "redistribute 2 of 3 5 0.250 – " in page
    assert "redistribute minus binary 2 5 −0.300 −0.935 to 0.335 – " in page  # t(1) = 12.706, times 0.05.
    assert f"All go on from step 0 of {Run.objects.last().name}" in page
    assert "Setting binary redistribute credit.mode binary redistribute" in page


def test_every_evaluation_of_a_comparison_is_a_row_of_its_spreadsheet(person, forks):
    Run.objects.filter(pk=forks[0]).update(name="=1+1")
    link = re.search(r'href="(/compare.csv[^"]*)"', person.get("/compare", {"run": forks}).text)[1]
    rows = list(csv.DictReader(person.get(html.unescape(link)).text.splitlines()))
    first = [[row[name] for name in ("arm", "run_id", "seed", "step", "pass_rate", "entropy")] for row in rows[:2]]
    assert first == [["'=1+1", str(forks[0]), "0", step, rate, ""] for step, rate in (("0", "0.1"), ("5", "0.5"))]
    assert len(rows) == 10


def test_a_late_seed_does_not_take_its_arm_back_to_the_start(api, forks):
    Run.objects.filter(pk__in=forks[:5]).update(status="finished")
    report(lifecycle.claim(forks[5], "worker"), Measured(step=0, values={"eval/pass_rate": 0.1}))
    _, late = api.read("compare", run=forks, key="eval/pass_rate")["items"]
    assert (late["held_out"]["step"], late["held_out"]["own"]["seeds"], late["series"][0]["steps"]) == (5, 2, [0, 5])


def test_forks_stay_apart_from_fresh_runs_when_their_parent_is_deleted(api, admin, run, forks):
    fresh = queue_run("fresh", Run.objects.get(pk=forks[0]).run_config.changed(seed=9), admin)
    start = f"run {run.pk}, step 0"
    run.delete()
    arms = api.read("compare", run=[forks[0], fresh.pk])["items"]
    assert [arm["settings"]["forked from"] for arm in arms] == [start, None]


def test_the_arms_of_a_sweep_are_named_by_what_differs(api):
    vary = {"credit.mode": ["binary", "redistribute"], "update.learning_rate": [1e-4]}
    made = api.send("sweeps", {"name": "SmolLM2-135M-Instruct on demo", "vary": vary}).json()["items"]
    names = [arm["name"] for arm in api.read("compare", run=[one["id"] for one in made])["items"]]
    assert names == ["binary, learning_rate 0.0001", "redistribute, learning_rate 0.0001"]
