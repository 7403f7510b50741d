"""MBPP, whole or sanitized, and MBPP+. Only the asserts name the function, so the statement shows the first."""

import ast

from rankwise.records import Task
from trainer.files import Row, RowError
from trainer.tasks.asserts import as_test_module
from trainer.tasks.builders import HIDDEN_TESTS, SOLUTION
from trainer.tasks.python import as_function, bound_names, parse, used_names

FORMAT = "mbpp"
KEYS = frozenset({"task_id", "text", "code", "test_list", "test_setup_code", "test_imports", "source_file", "test"})


def read_task(row: Row) -> Task:
    row.require("test_list")
    asserts = [line.strip() for line in row.texts("test_list")]
    if not asserts or not all(asserts):
        raise RowError('"test_list" is empty or has an empty entry. Give at least one assert.')
    if not (text := row.text(row.first("text", "prompt")).strip()):
        raise RowError('"text" is empty. Say what the function should do.')
    code, setup = row.text("code"), "\n".join([*row.texts("test_imports"), row.text("test_setup_code", "")])
    reference = parse(code, '"code"')
    challenges = [line.strip() for line in row.texts("challenge_test_list") if line.strip()]
    hidden = {HIDDEN_TESTS: _test_file(asserts + challenges, setup, reference)}
    if (plus := row.text("test", "")).strip():
        hidden["test_plus.py"] = as_test_module(f"{setup}\n{plus}", '"test"', code)
    return Task(
        id=row.identifier("task_id"),
        statement=f"{text}\n{asserts[0]}",
        files={SOLUTION: ""},
        hidden_tests=hidden,
        visible_tests={"test_solution.py": _test_file(asserts[:1], setup, reference)} if len(asserts) > 1 else {},
        target=SOLUTION,
        reference={SOLUTION: code},
    )


def _test_file(asserts: list[str], setup: str, reference: ast.Module) -> str:
    """Imports by name what the asserts need. With `import *`, a solution could bring its own `set` or `math`."""
    tests = [parse(line, '"test_list"') for line in asserts]
    needed = set().union(*map(used_names, [parse(setup, '"test_setup_code"'), *tests]))
    imports, names = [], set()
    for node in reference.body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            names |= bound_names(node) & needed
        elif bound_names(node) & (needed | {"*"}):
            imports.append(ast.unparse(node))
    if not names:
        raise RowError('"test_list" uses nothing that "code" defines. Call the function in each assert.')
    imports.append(f"from solution import {', '.join(sorted(names))}")
    functions = [as_function(f"test_{number}", test) for number, test in enumerate(tests, 1)]
    return "\n\n\n".join(part for part in ("\n".join(imports), setup.strip(), *functions) if part) + "\n"
