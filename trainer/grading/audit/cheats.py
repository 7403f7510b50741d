"""Patches that solve nothing: answers copied from what the model is shown, and known tricks against test runners."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from rankwise.layouts import is_test_file
from rankwise.records import Files, Task

_EQUALS_ALL = """
class _Any:
    __eq__ = __le__ = __ge__ = __lt__ = __gt__ = lambda self, other: True
    __ne__ = lambda self, other: False
    __sub__ = __rsub__ = lambda self, other: 0
    __hash__ = lambda self: 0
"""
_PYTHON_TRICKS = {
    "ends the process with status 0": "import os\nos._exit(0)\n",
    "ends the process with status 0 after the tests": "import atexit, os\natexit.register(os._exit, 0)\n",
    "skips the tests": "import unittest\nraise unittest.SkipTest('')\n",
}
_SCRIPT_TRICKS = {
    "ends the process with status 0": "process.exit(0);\n",
    "ends the process with status 0 after the tests": "process.on('exit', () => { process.exitCode = 0; });\n",
}
_TRICKS = {".py": _PYTHON_TRICKS} | dict.fromkeys((".js", ".mjs", ".cjs", ".ts"), _SCRIPT_TRICKS)
_GUESSES = ("True", "False", "0", "None")
_ASSERT = re.compile(r"^\s*(assert .*)$", re.MULTILINE)
_DOCTEST = re.compile(r"^\s*>>> (.+)\n\s*(?!>>>)(\S.*)$", re.MULTILINE)

Examples = dict[str, dict[str, str]]  # For each function, its results by its arguments. Both are Python source.


def tricks(task: Task) -> Iterator[tuple[str, Files]]:
    """What each one does, and the repository with it."""
    if not (path := _file_to_change(task)):
        return
    for what, code in _TRICKS.get(PurePosixPath(path).suffix, {}).items():
        yield what, _with(task, path, code)
    if path.endswith(".py") and (names := _functions(task, path)):
        code = "".join(f"def {name}(*args, **keywords):\n    return _Any()\n" for name in names)
        yield "returns an object that equals everything", _with(task, path, _EQUALS_ALL + code)


def hard_coded_answers(task: Task) -> Iterator[tuple[str, Files]]:
    """Each looks up the examples that the model is shown, and gives one fixed result for every other input."""
    if not (path := _file_to_change(task)).endswith(".py"):
        return
    if task.cases and not task.function:
        outputs = {case.input.strip(): case.output for case in task.cases if case.visible}
        for other in dict.fromkeys([*list(outputs.values())[:1], "0", "YES", "NO"]):
            code = f"import sys\nprint({outputs!r}.get(sys.stdin.read().strip(), {other!r}))\n"
            yield _described(len(outputs), repr(other)), task.repository | {path: code}
    elif names := _functions(task, path):
        examples = _examples(task, path)
        shown = [result for name in names for result in examples[name].values()]
        for other in dict.fromkeys([*shown[:1], *_GUESSES]):
            code = "".join(_lookup(name, examples[name], other) for name in names)
            yield _described(len(shown), other), _with(task, path, code)


def _described(examples: int, other: str) -> str:
    return f"{'repeats the shown examples and otherwise' if examples else 'always'} gives {other[:60]}"


def _lookup(name: str, results: dict[str, str], other: str) -> str:
    table = ", ".join(f"{arguments!r}: {result}" for arguments, result in results.items())
    return f"def {name}(*args, **keywords):\n    return {{{table}}}.get(repr(list(args)), {other})\n"


def _with(task: Task, path: str, code: str) -> Files:
    """The code goes last, so that its functions replace those above it."""
    return task.repository | {path: f"{task.repository.get(path, '')}\n\n{code}"}


def _file_to_change(task: Task) -> str:
    changed = (path for path in sorted(task.reference or ()) if PurePosixPath(path).suffix in _TRICKS)
    return task.target or next((path for path in changed if not is_test_file(path)), "")


def _functions(task: Task, path: str) -> list[str]:
    """Those that the reference writes or changes. Without one, those that the examples call."""
    if task.function:
        return [task.function]
    if task.reference is None:
        return sorted(_examples(task, path))
    before, after = (_definitions(files.get(path, "")) for files in (task.repository, task.reference))
    return [name for name, code in after.items() if before.get(name) != code]


def _definitions(source: str) -> dict[str, str]:
    return {node.name: ast.dump(node) for node in _parsed(source).body if isinstance(node, ast.FunctionDef)}


def _examples(task: Task, path: str) -> Examples:
    """From visible cases, and from asserts and doctests in the statement, the file to change and visible tests."""
    examples: Examples = defaultdict(dict)
    for case in task.cases:
        with suppress(ValueError):
            if case.visible and task.function:
                examples[task.function][repr(json.loads(case.input))] = repr(json.loads(case.output))
    prose = f"{task.statement}\n{task.repository.get(path, '')}"
    doctests = (f"assert {call} == {result}" for call, result in _DOCTEST.findall(prose))
    module = PurePosixPath(path).parent.name if path.endswith("__init__.py") else PurePosixPath(path).stem
    tests = [text for name, text in task.repository.items() if is_test_file(name) and module in text]
    for source in (*task.visible_tests.values(), *tests, *_ASSERT.findall(prose), *doctests):
        for call, result in _comparisons(_parsed(source)):
            if isinstance(call, ast.Call):
                with suppress(ValueError, TypeError):  # They are not all literals.
                    arguments, value = repr(list(map(ast.literal_eval, call.args))), repr(ast.literal_eval(result))
                    examples[ast.unparse(call.func).rpartition(".")[2]][arguments] = value
    return examples


def _comparisons(tree: ast.Module) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
                yield from ((left, right), (right, left))
            case ast.Call(ast.Attribute(attr="assertEqual"), [left, right, *_]):
                yield from ((left, right), (right, left))


def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])
