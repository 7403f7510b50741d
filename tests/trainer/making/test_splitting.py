import random

import pytest

from rankwise.records import Repo, Task
from trainer.config import TasksConfig
from trainer.making.splitting import held_out
from trainer.tasks import dump_tasks, read_tasks
from trainer.tasks.loading import split_sets


def separate(count):
    return [frozenset({f"m.py::f{number}"}) for number in range(count)]


@pytest.mark.parametrize("seed", range(100))
def test_no_function_lies_on_both_sides_and_training_keeps_the_larger_part(seed):
    rng = random.Random(seed)
    names = range(rng.randint(3, 80))
    functions = [frozenset(map(str, rng.sample(names, rng.randint(1, 3)))) for _ in range(rng.randint(1, 40))]
    functions.append(frozenset({"alone"}))
    sides = held_out(functions, seed)
    train, held = (
        {f for task, at in zip(functions, sides, strict=True) if at == side for f in task} for side in (0, 1)
    )
    assert train
    assert held
    assert not train & held
    assert sum(sides) <= max(1, round(len(sides) / 10))


@pytest.mark.parametrize(("count", "expected"), [(0, 0), (1, 0), (2, 1), (20, 2), (1000, 100)])
def test_a_tenth_is_held_out(count, expected):
    assert sum(held_out(separate(count), 0)) == expected


def test_tasks_that_are_joined_through_another_stay_together():
    assert held_out([frozenset("a"), frozenset("b"), frozenset("ab")], 0) == [False] * 3


def test_the_smallest_group_is_held_out_where_all_are_large():
    assert held_out([frozenset("a")] * 5 + [frozenset("b")] * 3, 0) == [False] * 5 + [True] * 3


def test_the_seed_decides():
    assert held_out(separate(50), 1) == held_out(separate(50), 1) != held_out(separate(50), 2)


@pytest.mark.parametrize("name", ["tasks.jsonl", "train.jsonl", "test.jsonl"])
def test_a_run_keeps_the_split_of_a_file(tmp_path, name):
    sides = held_out(separate(20), 0)
    repo = Repo(git="/calc", commit="abc", test_command="pytest")
    tasks = [
        Task(id=str(n), statement="It fails.", held_out=side, repo=repo.model_copy(update={"setup_patch": str(n)}))
        for n, side in enumerate(sides)
    ]
    (tmp_path / name).write_text(dump_tasks(tasks))
    split = split_sets(TasksConfig(train=("made",)), {"made": read_tasks(tmp_path / name).tasks}, pytest.fail)
    assert {one.task.id for one in split.held_out} == {task.id for task in tasks if task.held_out}
    assert len(split.train) == 18
