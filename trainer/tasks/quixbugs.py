"""QuixBugs: classic algorithms, each with one faulty line."""

from rankwise.records import Task
from trainer.files import Row
from trainer.tasks.asserts import as_test_module
from trainer.tasks.kinds import HIDDEN_TESTS, SOLUTION
from trainer.tasks.python import changed_lines

FORMAT = "quixbugs"
KEYS = frozenset({"name", "buggy_program", "docstring", "solution", "tests"})


def read_task(row: Row) -> Task:
    name, buggy, solution = row.identifier("name"), row.text("buggy_program"), row.text("solution", "")
    description = row.text("docstring", "").strip().strip('"').strip()
    return Task(
        id=name,
        statement=f"Fix the bug in {name}.\n{description}".strip(),
        files={SOLUTION: buggy},
        hidden_tests={HIDDEN_TESTS: as_test_module(row.text("tests"), '"tests"', solution or buggy)},
        target=SOLUTION,
        reference={SOLUTION: solution} if solution else None,
        faulty_lines={SOLUTION: changed_lines(buggy, solution)} if solution else {},
    )
