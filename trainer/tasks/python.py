"""Looks at a task's Python source without running it."""

import ast
import re
import symtable
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher

from trainer.files import RowError, limits

UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)

_LOCK = threading.Lock()
_REMOVED = re.compile(r"\bfrom fractions import .*\bgcd\b|\bfractions\.gcd\b|\bsys\.maxint\b")


@contextmanager
def compiling() -> Iterator[None]:
    """Keeps a task's syntax warnings out of our log. Neither that nor Python 3.11's parser is safe in two threads."""
    with _LOCK, warnings.catch_warnings(action="ignore"):
        yield


def parse(source: str, label: str) -> ast.Module:
    _check_length(source, label)
    try:
        with compiling():
            return ast.parse(source)
    except SyntaxError as error:
        raise RowError(f"{label} is not valid Python: {error.msg} (its line {error.lineno or 1}).") from None
    except UNPARSABLE:
        raise RowError(f"{label} is not valid Python: it holds a NUL or is nested too deeply.") from None


def _check_length(source: str, label: str) -> None:
    if not limits.is_parsable(source):
        raise RowError(f"{label}: more than {limits.MAX_PYTHON_TOKENS:,} words and signs of Python. Shorten it.")


def is_python_3(source: str) -> bool:
    """Whether it compiles, and needs none of the usual names that only older versions have."""
    if not limits.is_parsable(source):
        return False
    try:
        with compiling():
            compile(source, "solution", "exec")
    except UNPARSABLE:
        return False
    return free_names(source).isdisjoint({"raw_input", "xrange"}) and not _REMOVED.search(source)


def top_level(source: str) -> list[ast.stmt]:
    """The top-level statements, or none if it does not parse. Starting code often ends on a signature."""
    try:
        return parse(source, "").body
    except RowError:
        return []


def free_names(source: str) -> set[str]:
    """The global names that a module reads and never sets, with the builtins among them."""
    _check_length(source, "its tests")
    try:
        with compiling():
            module = symtable.symtable(source, "tests", "exec")
    except UNPARSABLE as error:
        raise RowError(f"its tests are not valid Python: {error}.") from None
    scopes, read = [module], set()
    for scope in scopes:
        scopes += scope.get_children()
        read |= {name.get_name() for name in scope.get_symbols() if name.is_referenced() and name.is_global()}
    bound = {name.get_name() for name in module.get_symbols() if name.is_assigned() or name.is_imported()}
    return {name for name in read - bound if not name.startswith("__")}


def is_test(node: ast.stmt) -> bool:
    """Whether a top-level statement is a test function, or a class of tests, for pytest."""
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or any("Test" in ast.unparse(base) for base in node.bases)
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")


def used_names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def bound_names(node: ast.stmt) -> set[str]:
    """The names that a top-level definition, import or assignment makes."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Assign):
        return {name for target in node.targets for name in used_names(target)}
    if isinstance(node, ast.AnnAssign):
        return used_names(node.target)
    return set()


def as_function(name: str, body: ast.Module) -> str:
    tree = parse(f"def {name}(): pass", name)
    function = tree.body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = body.body or function.body
    return ast.unparse(function)


def signatures(code: str, names: Collection[str]) -> list[str]:
    """The first lines of those functions and classes, with the classes' public methods."""
    lines = []
    for node in top_level(code):
        if bound_names(node).isdisjoint(names):
            continue
        if isinstance(node, ast.FunctionDef):
            lines.append(f"def {node.name}({ast.unparse(node.args)}):")
        elif isinstance(node, ast.ClassDef):
            lines.append(f"class {node.name}:")
            methods = [one for one in node.body if isinstance(one, ast.FunctionDef) and not re.match("_[^_]", one.name)]
            lines += [f"    def {method.name}({ast.unparse(method.args)}):" for method in methods]
    return lines


def changed_lines(buggy: str, fixed: str) -> tuple[int, ...]:
    """Where the fix only adds lines, the fault lies on the lines on either side of the gap."""
    old, new = ([line.rstrip() for line in text.rstrip().split("\n")] for text in (buggy, fixed))
    lines: set[int] = set()
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if change != "equal" and any(old[start:end] + new[new_start:new_end]):
            lines.update((start, start + 1) if change == "insert" else range(start + 1, end + 1))
    return tuple(sorted(line for line in lines if 1 <= line <= len(old)))
