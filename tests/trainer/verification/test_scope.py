import pytest

from tests.tiny import tiny_task
from trainer.verification.scope import is_out_of_scope

OTHER = "def other():\n    return 1\n\n"
TASK = tiny_task(files={"calc.py": OTHER + "def add(a, b):\n    return a - b\n"}, faulty_lines={"calc.py": (5,)})
FIXED = OTHER + "def add(a, b):\n    return a + b\n"


@pytest.mark.parametrize(
    ("changes", "strays"),
    [
        ({}, False),
        ({"calc.py": OTHER + "\n\ndef add(a, b):\n    total = a + b  # Sum.\n    return total"}, False),
        ({"calc.py": FIXED + "\n    # Fixed.\n"}, False),
        ({"calc.py": FIXED.replace("def add", "@staticmethod\ndef add")}, False),
        ({"test_calc.py": TASK.visible_tests["test_calc.py"] + "\n"}, False),
        ({"calc.py": TASK.files["calc.py"] + FIXED.removeprefix(OTHER)}, True),
        ({"calc.py": FIXED + "# Fixed.\n"}, True),
        ({"calc.py": FIXED + "DEBUG = True\n"}, True),
        ({"calc.py": "# Fixed.\n" + FIXED}, True),
        ({"calc.py": FIXED.replace("return 1", "return 2")}, True),
        ({"calc.py": FIXED.removeprefix(OTHER)}, True),
        ({"NOTES.md": ""}, True),
        ({"test_calc.py": "pass\n"}, True),
    ],
)
def test_only_the_faulty_function_is_in_scope(changes, strays):
    assert is_out_of_scope(TASK, TASK.repository | {"calc.py": FIXED} | changes) is strays


@pytest.mark.parametrize(
    "changes",
    [{"faulty_lines": lines} for lines in ({}, {"calc.py": ()}, {"calc.py": (3,)})]
    + [{"files": {"calc.py": "int x;\n" * 5}}],
)
def test_without_ground_truth_nothing_is_claimed(changes):
    assert is_out_of_scope(TASK.model_copy(update=changes), {"calc.py": FIXED}) is None
