"""Whole runs on a team's own kinds of task, with the plug-ins that the docs show."""

import json
import re
from pathlib import Path

import pytest

from rankwise.errors import ConfigError
from rankwise.records import Group, Repo, Task, TaskSet
from rankwise.settings import CreditConfig
from tests.runs import bodies, curve
from tests.scripted import roll_out, scripted_agent
from tests.tiny import FIX, NOTES, SUBMIT, edit, tiny_task
from trainer import plugins
from trainer.credit import assign_credit
from trainer.run.attempt import run_attempt
from trainer.tasks import dump_tasks
from trainer.verification.checking import check_tasks

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The package of docs/verification.md, as pip would leave it."""
    page = (DOCS / "verification.md").read_text()
    (tmp_path / "team_plugins.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (info := tmp_path / "team_plugins-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: team-plugins\nVersion: 1\n")
    declared = re.search(r"(\[project\.entry.*?)```", page, re.DOTALL)[1]
    (info / "entry_points.txt").write_text(declared.replace("project.entry-points.", "").replace('"', ""))
    monkeypatch.syspath_prepend(tmp_path)
    yield
    plugins.load.cache_clear()


def test_the_documented_verifier_and_reward_term_decide_the_reward(installed, sandbox):
    task = tiny_task(
        hidden_tests={}, verifier="prints", extra={"code": "import calc; print(calc.add(2, 3))", "output": "5"}
    )
    terms = {"files_touched": -0.1}
    rollouts = [
        roll_out(scripted_agent(sandbox, turns, credit={"terms": terms}), task).model_copy(update={"id": str(number)})
        for number, turns in enumerate([[FIX, SUBMIT], [FIX, NOTES, SUBMIT], [SUBMIT]])
    ]
    credit = assign_credit(Group(task="", source="", statement="", rollouts=rollouts), None, CreditConfig(terms=terms))
    assert [share.reward for share in credit.shares.values()] == pytest.approx([0.9, 0.8, 0])
    with pytest.raises(ConfigError, match="Those on offer: prints"):
        plugins.load(plugins.VERIFIERS, "print")


def test_a_plug_in_that_raises_on_one_task_costs_a_check_only_that_task(installed, sandbox):
    extras = [{}, {"code": "import calc; print(calc.add(2, 3))", "output": "5"}]
    tasks = [tiny_task(n, hidden_tests={}, verifier="prints", extra=extra) for n, extra in enumerate(extras)]
    report = check_tasks(TaskSet(format="rankwise", tasks=tasks, problems=()), sandbox)
    assert (report.start_failed, [problem.task for problem in report.problems]) == (1, [tasks[0].id])


@pytest.mark.slow
def test_a_run_mixes_code_and_maths_with_curves_for_each_and_leaves_out_what_cannot_run(tmp_path, warm_run):
    config, maths = warm_run(steps=2), tmp_path / "maths.jsonl"
    maths.write_text("".join(json.dumps({"question": f"Twice {n}?", "answer": 2 * n}) + "\n" for n in range(8)))
    unrunnable = Task(id="far", statement="Far.", repo=Repo(git="no/such", commit="abc", test_command="true"))
    (tmp_path / "tiny.jsonl").write_text(dump_tasks([*map(tiny_task, range(8)), unrunnable]))
    names = [*config.tasks.train, str(maths)]
    assert run_attempt(config.changed(tasks={"train": names}), tmp_path).status == "finished"
    assert all(curve(tmp_path, f"{area}/{name}") for name in names for area in ("source_reward", "source_pass_rate"))
    log = "\n".join(body.message for body in bodies(tmp_path, "logged"))
    assert re.search(r"Task far of \S+ is left out. Not runnable. The repository no/such cannot be cloned", log)


@pytest.mark.parametrize("early_seconds", [60, 0], ids=["at the start", "when drawn"])
@pytest.mark.slow
def test_a_run_lists_and_never_rewards_a_task_whose_pass_cannot_be_trusted(
    tmp_path, warm_run, monkeypatch, early_seconds
):
    monkeypatch.setattr("trainer.rollouts.screening.EARLY_SECONDS", early_seconds)
    right, wrong = tiny_task().reference, tiny_task().files
    tasks = [tiny_task(0), tiny_task(1, held_out=True), tiny_task(2, reference=wrong), tiny_task(3, files=right)]
    tasks.append(tiny_task(4, reference=wrong, held_out=True))
    assert run_attempt(warm_run(steps=2, tasks=tasks), tmp_path).status == "finished"
    assert {body.group.task for body in bodies(tmp_path, "group")} == {"add-0", "add-1"}
    log = "\n".join(body.message for body in bodies(tmp_path, "logged"))
    reasons = re.findall(r"Task (\S+) of \S+ is left out. The (reference solution fails|starting code already)", log)
    assert sorted(reasons) == [
        ("add-2", "reference solution fails"),
        ("add-3", "starting code already"),
        ("add-4", "reference solution fails"),
    ]


@pytest.mark.slow
def test_a_run_with_no_task_to_trust_ends_with_the_reason(tmp_path, warm_run):
    tasks = [tiny_task(0, held_out=True), tiny_task(1, files=tiny_task().reference)]
    assert "add-1: The starting code already passes" in run_attempt(warm_run(tasks=tasks), tmp_path).cause


def test_a_rollout_that_cheats_fails_and_keeps_the_reason(sandbox):
    cheat = roll_out(scripted_agent(sandbox, [edit("__import__('unittest.mock').mock.ANY"), SUBMIT]))
    assert (cheat.outcome, cheat.reward, "line 3 of test_more.py altered" in cheat.hack) == ("failed", 0, True)


@pytest.mark.slow
def test_a_resume_goes_on_where_an_earlier_version_read_the_same_file_differently(tmp_path, warm_run):
    run_attempt(config := warm_run(steps=1), tmp_path)
    (tmp_path / "task-versions.json").write_text(json.dumps({config.tasks.train[0]: "0123456789ab"}))
    assert run_attempt(warm_run(steps=2), tmp_path).status == "finished"
    assert any("may read the same file differently" in body.message for body in bodies(tmp_path, "logged"))


@pytest.mark.slow
def test_a_resume_refuses_tasks_that_have_changed(tmp_path, warm_run):
    run_attempt(warm_run(steps=1), tmp_path)
    config = warm_run(steps=2, tasks=[tiny_task(number) for number in range(9)])
    assert "have changed since this run began" in run_attempt(config, tmp_path).cause
    (tmp_path / "task-versions.json").unlink()
    assert run_attempt(config, tmp_path).status == "finished"
