import os
from pathlib import Path

import pytest

from rankwise.records import Problem, Task, TaskSet
from trainer.environments.task_environment import open_environment
from trainer.tasks import read_tasks
from trainer.verification.checking import check_tasks


def task(name, start, reference, visible=1):
    test = "import calc\nprint('loaded')\ndef test_x(): assert calc.x == {}"
    return Task(
        id=name,
        statement="Make x 1.",
        files={"calc.py": f"x = {start}"},
        hidden_tests={"test_hidden.py": test.format(1)},
        visible_tests={"test_calc.py": test.format(visible)},
        reference=None if reference is None else {"calc.py": f"x = {reference}"},
    )


def test_the_report_counts_and_explains_in_the_sets_order(sandbox):
    tasks = (task("good", 0, 1), task("wrong", 0, 2), task("solved", 1, 1), task("open", 0, None), task("odd", 0, 1, 3))
    unread = Problem(task="line 6", message="not valid JSON")
    calls = []
    report = check_tasks(
        TaskSet(format="rankwise", tasks=tasks, problems=(unread,)), sandbox, lambda *call: calls.append(call)
    )
    assert (report.format, report.tasks, report.reference_passed, report.start_failed) == ("rankwise", 5, 3, 4)
    assert [problem.task for problem in report.problems] == ["line 6", "wrong", "solved", "odd"]
    assert report.problems[1].message.endswith("hidden tests: test_x: calc.x is 2, expected 1")
    assert "already passes" in report.problems[2].message
    assert "visible tests" in report.problems[3].message
    assert calls == [(done, 5) for done in range(1, 6)]


def test_an_exception_from_progress_cancels_the_rest(sandbox, monkeypatch):
    runs = []
    monkeypatch.setattr(
        "trainer.verification.checking.open_environment", lambda *args: runs.append(args) or open_environment(*args)
    )
    monkeypatch.setattr("trainer.verification.checking.available_cpus", lambda: 2)

    def stop(done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        check_tasks(TaskSet(format="rankwise", tasks=[task(str(n), 0, None) for n in range(200)]), sandbox, stop)
    assert 0 < len(runs) < 100


@pytest.mark.slow
@pytest.mark.skipif("RANKWISE_SAMPLES" not in os.environ, reason="RANKWISE_SAMPLES is not set")
@pytest.mark.parametrize(
    ("name", "format", "count", "failing"),
    [
        ("HumanEval.jsonl.gz", "humaneval", 164, []),
        ("humanevalpack.python.jsonl", "humanevalfix", 164, []),
        ("mbpp.jsonl", "mbpp", 974, ["341", "596", "642"]),
    ],
)
def test_published_sets_give_their_known_values(sandbox, name, format, count, failing):
    """Each set is read whole. Forty of its tasks are run, with those whose reference is known to fail."""
    whole = read_tasks(Path(os.environ["RANKWISE_SAMPLES"], "tasks", name))
    assert (whole.format, len(whole.tasks)) == (format, count)
    sample = [task for place, task in enumerate(whole.tasks) if place % (count // 40) == 0 or task.id in failing]
    report = check_tasks(TaskSet(format=format, tasks=sample), sandbox)
    assert (report.start_failed, report.reference_passed) == (len(sample), len(sample) - len(failing))
    assert [problem.task for problem in report.problems] == failing


def test_a_task_that_trips_the_check_up_costs_only_itself(sandbox, monkeypatch):
    def opened(task, sandbox):
        return 1 / 0 if task.id == "odd" else open_environment(task, sandbox)

    monkeypatch.setattr("trainer.verification.checking.open_environment", opened)
    ambiguous = Task(id="comma", statement="Half of 9?", answer="4,5")
    report = check_tasks(TaskSet(format="", tasks=(task("odd", 0, 1), task("good", 0, 1), ambiguous)), sandbox)
    assert (report.reference_passed, report.not_runnable, report.left_out) == (1, 1, 2)
    assert ("ZeroDivisionError" in report.problems[0].message, "ambiguous" in report.problems[1].message) == (
        True,
        True,
    )
