"""The quick path for test modules that use nothing of pytest's, whose start-up would cost many times their own run.

Their asserts are rewritten to say what they found. The added calls have names that no source can spell, and the runner
supplies them.
"""

import ast
import re
from functools import lru_cache
from types import CodeType

from trainer.tasks.python import UNPARSABLE, compiling

_NEEDS_PYTEST = re.compile(r"pytest|doctest|SkipTest|__test__|\b(set|tear)_?(up|down)", re.IGNORECASE)
_EXPECTATIONS = {
    ast.Eq: "",
    ast.Is: "",
    ast.NotEq: "anything but ",
    ast.IsNot: "anything but ",
    ast.Lt: "less than ",
    ast.LtE: "at most ",
    ast.Gt: "more than ",
    ast.GtE: "at least ",
    ast.In: "to be in ",
    ast.NotIn: "not to be in ",
}


@lru_cache(maxsize=256)
def compile_plain(path: str, source: str) -> tuple[CodeType, list[str]] | None:
    """The module's code and the names of its tests, or None if it is for pytest to run."""
    if "/" in path or _NEEDS_PYTEST.search(source):
        return None
    try:
        with compiling():
            tree = ast.parse(source, path)
            tests = [node for node in tree.body if isinstance(node, ast.FunctionDef) and _is_plain_test(node)]
            if any(_may_be_collected(node) and node not in tests for node in ast.walk(tree)):
                return None
            code = compile(ast.fix_missing_locations(_Explainer().visit(tree)), path, "exec", dont_inherit=True)
    except UNPARSABLE:
        return None
    return code, list(dict.fromkeys(test.name for test in tests))


def _is_plain_test(node: ast.FunctionDef) -> bool:
    yields = any(isinstance(part, ast.Yield | ast.YieldFrom) for part in ast.walk(node))
    return node.name.startswith("test") and not (ast.unparse(node.args) or node.decorator_list or yields)


def _may_be_collected(node: ast.AST) -> bool:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            return name.startswith("test")
        case ast.ClassDef(name=name, bases=bases):
            return name.startswith("Test") or bool(bases)
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda() | ast.Call() | ast.Name(), col_offset=0):
            return name.lower().startswith("test")
    return False


class _Explainer(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        test, note = node.test, node.msg or ast.Constant("")
        if not isinstance(test, ast.Compare) or len(test.ops) > 1:
            node.msg = _call("@explain", ast.JoinedStr([*_describe(test), ast.Constant(" is false")]), note)
            return node
        left, right, operator = test.left, test.comparators[0], type(test.ops[0])
        subject, found, expected = left, "@left", "@right"
        if operator is ast.Eq and isinstance(right, ast.Call) and not isinstance(left, ast.Call):
            subject, found, expected = right, "@right", "@left"
        finding = [
            *_describe(subject),
            ast.Constant(" returned " if isinstance(subject, ast.Call) else " is "),
            _shown(found),
            ast.Constant(f", expected {_EXPECTATIONS[operator]}"),
            _shown(expected),
        ]
        test.left = ast.NamedExpr(ast.Name("@left", ast.Store()), test.left)
        test.comparators = [ast.NamedExpr(ast.Name("@right", ast.Store()), test.comparators[0])]
        node.msg = _call("@explain", ast.JoinedStr(finding), note)
        return node


def _describe(node: ast.expr) -> list[ast.expr]:
    """Parts of an f-string. A call's variables are shown by value, or a test in a loop would not say which case."""
    if not isinstance(node, ast.Call):
        return [ast.Constant(_brief(node))]
    parts: list[ast.expr] = []
    for argument in (*node.args, *node.keywords):
        shown = _shown(argument.id) if isinstance(argument, ast.Name) else ast.Constant(_brief(argument))
        parts += [ast.Constant(", "), shown]
    return [ast.Constant(f"{_brief(node.func)}("), *parts[1:], ast.Constant(")")]


def _brief(node: ast.AST) -> str:
    source = ast.unparse(node)
    return source if len(source) <= 80 else f"{source[:77]}..."


def _shown(name: str) -> ast.expr:
    return ast.FormattedValue(_call("@show", ast.Name(name, ast.Load())), conversion=-1)


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])
