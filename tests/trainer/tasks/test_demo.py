import pytest

from rankwise.diffs import hunks_of, make_patch
from tests.saving import parse_tasks
from tests.scripted import roll_out, scripted_agent
from trainer.tasks import dump_tasks
from trainer.tasks.demo import generate_tasks, load_templates
from trainer.verification.checking import check_tasks

TASKS = generate_tasks()


def function_name(task):
    return task.id.rpartition("-")[0]


def test_a_seed_repeats_and_another_differs():
    assert generate_tasks(0, 5, 0) == TASKS[:5] != generate_tasks(1, 5, 0)


def test_held_out_tasks_have_names_that_training_never_sees():
    held_out = {function_name(task).removeprefix("fix-").replace("-", "_") for task in TASKS if task.held_out}
    training = "".join(text for task in TASKS if not task.held_out for text in task.files.values())
    assert len(held_out) == len(load_templates())
    assert not [name for name in held_out if f"def {name}(" in training]


def test_the_faulty_line_is_the_one_that_the_reference_changes():
    for task in TASKS:
        (hunk,) = hunks_of(make_patch(task.files, task.reference))
        assert task.faulty_lines == {hunk.path: (hunk.old_start,)}


@pytest.mark.parametrize("count", [2, pytest.param(len(load_templates()), marks=pytest.mark.slow)])
def test_every_kind_of_task_is_sound_and_survives_a_file(sandbox, count):
    tasks = TASKS[:count]
    task_set = parse_tasks(dump_tasks(tasks).encode(), "demo.jsonl")
    report = check_tasks(task_set, sandbox)
    assert list(task_set.tasks) == tasks
    assert (report.reference_passed, report.start_failed, report.problems) == (len(tasks), len(tasks), ())


@pytest.mark.parametrize("is_thorough", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_demonstrations_are_labelled_all_pass_and_mix_tidy_with_sloppy(sandbox, is_thorough):
    tidy = set()
    shown = [task for task in TASKS if task.demonstrations]
    by_calls = {ascii([reply.calls[0].name for reply in task.demonstrations[0].replies]): task for task in shown}
    for task in shown[:20] if is_thorough else by_calls.values():
        (demonstration,) = task.demonstrations
        rollout = roll_out(scripted_agent(sandbox, [reply.calls[0] for reply in demonstration.replies]), task)
        assert (demonstration.origin, rollout.outcome) == ("generated", "passed")
        tidy.add(rollout.patch == make_patch(task.files, task.reference))
    assert tidy == {True, False}
