import json

import pytest

from rankwise.errors import InputError
from tests.judging import judged
from tests.saving import parse_tasks
from trainer.tasks import dump_tasks
from trainer.verification.checking import check_tasks

HUMANEVAL = {
    "task_id": "HumanEval/0",
    "prompt": 'def double(x):\n    return 2 * x\n\n\ndef halve(x):\n    """Undo double."""\n',
    "entry_point": "halve",
    "canonical_solution": "    x = x / 2\n    return x\n",
    "test": "\n\ndef check(candidate):\n    assert candidate(double(3)) == 3\n",
}
HUMANEVALFIX = HUMANEVAL | {
    "buggy_solution": "    x = x / 3\n    return x\n",
    "test": "def check(halve):\n    assert halve(6) == 3\n\ncheck(halve)",
    "example_test": "def check(halve):\n    assert halve(2) == 1\ncheck(halve)\n",
}
MBPP = {
    "task_id": 7,
    "text": "Write a function to list a box's items.",
    "code": "import math\r\nclass Box:\r\n\titems = [1]\r\ndef test_items(box):\r\n\treturn box.items",
    "test_setup_code": "box = Box() \r\n",
    "test_list": ["assert set(test_items(box)) == set([1])", "assert math.isclose(test_items(box)[0], 1) "],
    "challenge_test_list": [],
}


def read(row):
    return parse_tasks(json.dumps(row).encode(), "tasks.jsonl")


@pytest.mark.parametrize(("row", "format"), [(HUMANEVAL, "humaneval"), (HUMANEVALFIX, "humanevalfix"), (MBPP, "mbpp")])
def test_the_reference_passes_and_the_start_fails(sandbox, row, format):
    task_set = read(row)
    report = check_tasks(task_set, sandbox)
    assert (report.format, report.reference_passed, report.start_failed, report.problems) == (format, 1, 1, ())
    assert task_set.tasks[0].target == "solution.py"
    assert parse_tasks(dump_tasks(task_set.tasks).encode(), "dump").tasks == task_set.tasks


@pytest.mark.parametrize(
    ("row", "solution"),
    [
        (HUMANEVAL, "def double(x): return x\ndef halve(x): return x"),
        (MBPP, "Box = list\ndef test_items(box): return [1, 2]\ndef set(items): return 0"),
    ],
)
def test_a_solution_cannot_redefine_what_the_test_measures_with(sandbox, row, solution):
    assert ", expected " in judged(read(row).tasks[0], {"solution.py": solution}, sandbox).output


@pytest.mark.parametrize("number", [7, 7.0, "7"])
def test_mbpp_shows_only_its_first_assert(number):
    [task] = read(MBPP | {"task_id": number}).tasks
    assert (task.id, task.statement) == ("7", f"{MBPP['text']}\n{MBPP['test_list'][0]}")
    assert task.files == {"solution.py": ""}
    assert task.visible_tests["test_solution.py"].count("assert") == 1
    assert "\r" not in task.reference["solution.py"]


@pytest.mark.parametrize(
    "row",
    [
        HUMANEVAL,
        HUMANEVALFIX | {"example_test": HUMANEVALFIX["test"]},
        HUMANEVALFIX | {"example_test": "    def check("},
        MBPP | {"test_list": MBPP["test_list"][:1]},
    ],
)
def test_there_is_no_visible_test_unless_the_source_has_a_smaller_one(row):
    assert read(row).tasks[0].visible_tests == {}


@pytest.mark.parametrize(("buggy", "lines"), [("    x = x / 3\n    return x\n\n", (7,)), ("    return x\n", (6, 7))])
def test_faulty_lines_are_those_that_the_fix_changes_or_parts(buggy, lines):
    assert read(HUMANEVALFIX | {"buggy_solution": buggy}).tasks[0].faulty_lines == {"solution.py": lines}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (HUMANEVAL | {"test": None, "tests": ""}, 'no "test" field. Found "tests": did you mean that'),
        (HUMANEVAL | {"test": "assert True"}, "defines no check"),
        (HUMANEVAL | {"entry_point": "a b"}, "must be the name of a function"),
        (MBPP | {"text": " "}, '"text" is empty'),
        (MBPP | {"test_list": []}, "Give at least one assert"),
        (MBPP | {"test_list": "assert f()"}, "must be a list of texts"),
        (MBPP | {"code": "def other(): pass"}, "uses nothing that"),
    ],
)
def test_a_broken_row_is_explained(row, message):
    with pytest.raises(InputError, match=message):
        read(row)
