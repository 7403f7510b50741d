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


def test_every_kind_of_task_is_sound_and_survives_a_file(sandbox):
    tasks = TASKS[: len(load_templates())]
    task_set = parse_tasks(dump_tasks(tasks).encode(), "demo.jsonl")
    report = check_tasks(task_set, sandbox)
    assert list(task_set.tasks) == tasks
    assert (report.reference_passed, report.start_failed, report.problems) == (len(tasks), len(tasks), ())


def test_demonstrations_are_labelled_all_pass_and_mix_tidy_with_sloppy(sandbox):
    tidy = set()
    for task in [task for task in TASKS if task.demonstrations][:20]:
        (demonstration,) = task.demonstrations
        rollout = roll_out(scripted_agent(sandbox, [reply.calls[0] for reply in demonstration.replies]), task)
        assert (demonstration.origin, rollout.outcome) == ("generated", "passed")
        tidy.add(rollout.patch == make_patch(task.files, task.reference))
    assert tidy == {True, False}
