"""QuixBugs: classic algorithms, each with one faulty line."""

from rankwise.records import Task
from trainer.files import Row
from trainer.tasks.asserts import as_test_module
from trainer.tasks.builders import SOLUTION, unit_tested
from trainer.tasks.python import changed_lines

FORMAT = "quixbugs"
KEYS = frozenset({"name", "buggy_program", "docstring", "solution", "tests"})


def read_task(row: Row) -> Task:
    name, buggy, solution = row.identifier("name"), row.text("buggy_program"), row.text("solution", "")
    description = row.text("docstring", "").strip().strip('"').strip()
    tests = as_test_module(row.text("tests"), '"tests"', solution or buggy)
    faulty = {SOLUTION: changed_lines(buggy, solution)} if solution else {}
    return unit_tested(name, f"Fix the bug in {name}.\n{description}", tests, buggy, solution, faulty_lines=faulty)
