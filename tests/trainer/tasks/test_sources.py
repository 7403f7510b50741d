import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankwise.errors import InputError
from tests.tiny import tiny_task
from trainer.config import TasksConfig
from trainer.tasks import dump_tasks
from trainer.tasks.loading import load_sets, split_sets
from trainer.tasks.mix import draw


def split_of(folder, sets, warnings=None, **settings):
    for name, tasks in sets.items():
        (folder / f"{name}.jsonl").write_text(dump_tasks(tasks))
    config, warn = TasksConfig(train=["a"], **settings), ([] if warnings is None else warnings).append
    split = split_sets(config, load_sets(config, folder, warn), warn)
    return [sorted(item.task.id for item in part) for part in (split.train, split.held_out)]


def test_a_fraction_is_held_out_whatever_the_order_of_the_file(tmp_path):
    tasks = [tiny_task(number) for number in range(20)]
    train, held_out = split_of(tmp_path, {"a": tasks})
    assert (len(train), len(held_out), len({*train, *held_out})) == (18, 2, 20)
    assert split_of(tmp_path, {"a": tasks[::-1]}) == [train, held_out]


def test_marked_tasks_are_the_held_out_ones(tmp_path):
    assert split_of(tmp_path, {"a": [tiny_task(0), tiny_task(1, held_out=True)]}) == [["add-0"], ["add-1"]]


def test_a_task_that_is_also_held_out_is_not_trained_on(tmp_path):
    warnings = []
    sets = {"a": [tiny_task(0), tiny_task(1)], "b": [tiny_task(1, id="copy")]}
    assert split_of(tmp_path, sets, warnings, held_out=["b"]) == [["add-0"], ["copy"]]
    assert "also held out" in warnings[0]


def test_a_set_too_small_to_split_says_so(tmp_path):
    with pytest.raises(InputError, match="No task of a is left for training"):
        split_of(tmp_path, {"a": [tiny_task()]})


def test_each_epoch_and_each_seed_has_an_order_of_its_own():
    items = list(range(20))
    orders = [items, draw(items, 0, 20, seed=0), draw(items, 20, 20, seed=0), draw(items, 0, 20, seed=1)]
    assert len(set(map(tuple, orders))) == 4


@given(st.integers(1, 9), st.integers(0, 27), st.integers(0, 99))
def test_each_epoch_holds_every_item_and_drawing_can_stop_anywhere(size, pause, seed):
    items = list(range(size))
    stream = draw(items, 0, 27 + size, seed)
    assert sorted(stream[:size]) == sorted(stream[size : 2 * size]) == items
    assert draw(items, 0, pause, seed) + draw(items, pause, len(stream) - pause, seed) == stream
