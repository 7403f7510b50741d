"""HumanEval and HumanEval+: finish a function from its signature and docstring."""

import ast

from rankwise.records import Files, Task
from trainer.files import Row, RowError
from trainer.tasks.builders import unit_tested
from trainer.tasks.python import bound_names, parse, used_names

FORMAT = "humaneval"
KEYS = frozenset({"task_id", "prompt", "entry_point", "canonical_solution", "test"})


def read_task(row: Row) -> Task:
    if row.fields.get("plus_input") is not None:
        raise RowError(
            '"plus_input" holds inputs without their results. Use the same release\'s file that ends in '
            "-OriginFmt.jsonl.gz, or hf:evalplus/humanevalplus or hf:evalplus/mbppplus, which hold both."
        )
    prompt, body = row.text("prompt"), row.text("canonical_solution", "")
    name, statement = row.identifier("task_id"), f"Complete the function {row.text('entry_point')}."
    tests, solution = _test_file(row, "test"), prompt + body if body else ""
    return unit_tested(name, statement, tests, prompt, solution, visible_tests=_visible_tests(row))


def _visible_tests(row: Row) -> Files:
    """HumanEvalPack turns the docstring's examples into a test. Some rows have none, or one that does not parse."""
    try:
        example = _test_file(row, "example_test")
    except RowError:
        return {}
    return {"test_solution.py": example} if row.text("example_test").split() != row.text("test").split() else {}


def _test_file(row: Row, key: str) -> str:
    """The published test defines `check`, and calls it at the top level or not at all. Here a test calls it."""
    function, source = row.text("entry_point"), row.text(key)
    if not function.isidentifier():
        raise RowError(f'"entry_point" must be the name of a function, not "{function}".')
    tree = parse(source, f'"{key}"')
    if not any("check" in bound_names(node) for node in tree.body):
        raise RowError(f'"{key}" defines no check(candidate) function. Put the asserts in one.')
    lines = source.split("\n")
    for node in reversed(tree.body):
        if isinstance(node, ast.Expr) and "check" in used_names(node):
            del lines[node.lineno - 1 : node.end_lineno]
    parts = [
        _helpers(row.text("prompt"), used_names(tree) - {function}),
        f"from solution import {function}",
        "\n".join(lines),
        f"def test_{function}():\n    check({function})",
    ]
    return "\n\n\n".join(part.strip("\n") for part in parts if part) + "\n"


def _helpers(prompt: str, needed: set[str]) -> str:
    """Some tests use what the prompt defines. They get a copy, since the policy could bend the one in its file."""
    source = f"{prompt.rstrip()}\n"
    try:
        tree = parse(source, '"prompt"')
    except RowError:  # It ends on a signature.
        source += "    pass\n"
        tree = parse(source, '"prompt"')
    return source if any(bound_names(node) & needed for node in tree.body) else ""
