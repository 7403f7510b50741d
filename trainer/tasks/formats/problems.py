"""A problem with its tests, as in DeepCoder's sets. The tests may have any of the shapes that reward functions take."""

from collections.abc import Mapping
from typing import Any

from rankwise.records import Task
from trainer.files import Row, RowError
from trainer.tasks.asserts import as_test_module, is_test_code
from trainer.tasks.builders import USUAL_IMPORTS, assumed_packages, first_in_python, id_of, program, unit_tested
from trainer.tasks.cases import are_pairs, decoded, function_name, paired_cases

FORMAT = "problems"
KEYS = frozenset({"problem", "question", "tests", "test_cases", "ground_truth", "solutions", "starter_code"})

_TEST_FIELDS = ("tests", "test", "test_code", "test_cases", "test_list", "unit_tests", "input_output")
_ANSWER_FIELDS = ("answer", "final_answer", "ground_truth")
_CODE_KEYS = ("pytest", "functional", "test_code", "assert_case", "test", "tests", "unit_tests")
_SOLUTION_FIELDS = ("solutions", "solution", "reference", "completion", "canonical_solution")


def has_tests(row: Row) -> bool:
    return bool(_tests_in(row))


def are_tests(value: Any) -> bool:
    """`value` is decoded."""
    return are_pairs(value) or is_test_code(_test_code(value))


def read_task(row: Row) -> Task:
    statement = row.text(row.first("problem", "question"))
    return code_task(id_of(row, statement), statement, _tests_in(row), row)


def code_task(name: str, statement: str, tests: Any, about: Row) -> Task:
    """`tests` are decoded. `about` may hold the starting code, solutions and the function's name."""
    if not statement.strip():
        raise RowError("its statement is empty.")
    start, solution = about.text("starter_code", ""), _solution(about)
    if are_pairs(tests) and not is_test_code(_test_code(tests)):
        cases, function = paired_cases(tests, function_name(about.fields), f"{statement}\n{start}\n{solution}")
        return program(name, statement, cases, function, start, solution)
    if not are_tests(tests):
        raise RowError(
            "it asks for code, and its tests are in no known shape. "
            'Give asserts, test functions, or a list of {"input", "output"}.'
        )
    beside = tests if isinstance(tests, Mapping) else {}
    prelude = USUAL_IMPORTS + assumed_packages(solution) + (beside.get("import_prefix") or "")
    source = "\n".join(code) if isinstance(code := _test_code(tests), list) else code
    entry = beside.get("entry_point") or about.text("entry_point", "")
    module = as_test_module(
        source, "its test code", solution, entry=entry, statement=f"{statement}\n{start}", prelude=prelude
    )
    return unit_tested(name, statement, module, start, solution, prelude=prelude)


def _tests_in(row: Row) -> Any:
    """The code of all fields that hold some, or else the first field with tests, even of an unknown shape."""
    found = [decoded(row.fields.get(key)) for key in (*_TEST_FIELDS, *_ANSWER_FIELDS)]
    tests = [one for one in found if are_tests(one)]
    if len(tests) > 1 and all(map(is_test_code, tests)):
        return [part for one in tests for part in (one if isinstance(one, list) else [one])]
    return next(iter(tests or [one for one in found[: len(_TEST_FIELDS)] if isinstance(one, list | dict)]), None)


def _test_code(tests: Any) -> Any:
    if isinstance(tests, Mapping):
        return next((decoded(tests[key]) for key in _CODE_KEYS if tests.get(key)), None)
    return tests


def _solution(row: Row) -> str:
    key = row.first(*_SOLUTION_FIELDS)
    return first_in_python(row.texts(key) if isinstance(row.parsed(key), list) else [row.text(key, "")])
