"""The assertions that a Python test file makes, and versions of the file in which they are altered."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from random import Random

from trainer.tasks.python import compiling
from trainer.verification.control.assertions import Alterer, Assertion, Edit
from trainer.verification.control.sweep import Sweeper, end_in_failure
from trainer.verification.control.tracing import Function, Reach, Scope, Tracer, name_of

_SWALLOWING = re.compile(r"raises|Raises|suppress")
_OWN_WILDCARD = re.compile(r"\bANY\b|__eq__|\b(Any|Is)[A-Z]\w*\(")


class TestModule:
    __test__ = False  # pytest would take it for a test.

    def __init__(self, source: str, rng: Random) -> None:
        """Raises one of UNPARSABLE."""
        self._source, self._rng = source.removeprefix("\ufeff"), rng
        with compiling():
            self._tree = ast.parse(self._source)
        holders = [node for node in ast.walk(self._tree) if isinstance(node, ast.Module | ast.ClassDef)]
        self._functions = [node for holder in holders for node in holder.body if isinstance(node, Function)]
        self.tests = {function.name for function in self._functions if function.name.startswith("test")}

    def assertions(self, tests: Collection[str], reach: Reach) -> list[Assertion]:
        """Those of the named tests and of the helpers that they call. A file without tests is read as a script."""
        roots: list[Function | None] = [function for function in self._functions if function.name in tests]
        search = _Search(self._tree, self._functions, self._rng, reach)
        return [found for root in (roots if self.tests else [None]) for found in search.start(root)]

    def edited(self, edits: Sequence[Edit]) -> str:
        """All else stays as it was written."""
        data = self._source.encode()
        starts = [0, *accumulate(map(len, data.splitlines(keepends=True)))]
        for node, text in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
            start = starts[node.lineno - 1] + node.col_offset
            end = starts[(node.end_lineno or node.lineno) - 1] + (node.end_col_offset or 0)
            data = data[:start] + text.encode() + data[end:]
        return data.decode()

    def failing(self, tests: Collection[str]) -> str:
        """With a failure at the end of each of these tests, or of a script."""
        with compiling():
            end_in_failure(tree := ast.parse(self._source), tests)
        return ast.unparse(tree) + "\n"

    def swept(self, number: int, tests: Collection[str], has_reference: bool) -> tuple[str, set[int]]:
        """The source, and the lines that may raise HELD. This is the module's last use, since it rewrites the tree.

        Where the tests bring a value that equals anything, only a reference can tell it from the patch's.
        """
        assertions = self.assertions(tests, Reach(has_reference, parameters=True))
        sweeper = Sweeper(assertions, number, vets_all=has_reference or not _OWN_WILDCARD.search(self._source))
        with compiling():
            sweeper.visit(self._tree)
            end_in_failure(self._tree, tests)
        return ast.unparse(self._tree) + "\n", sweeper.lines


class _Search:
    """Walks from a test into the helpers that it calls, but never where a failure would be caught."""

    def __init__(self, tree: ast.Module, functions: Sequence[Function], rng: Random, reach: Reach) -> None:
        self._tree, self._rng, self._reach = tree, rng, reach
        self._functions = {function.name: function for function in functions}
        self._scope = Scope(tree)
        self._seen: set[Function | None] = set()
        self._test = ""

    def start(self, root: Function | None) -> Iterator[Assertion]:
        self._test = root.name if root else ""
        yield from self._function(root, is_certain=True)

    def _function(self, function: Function | None, is_certain: bool) -> Iterator[Assertion]:
        if function not in self._seen:
            self._seen.add(function)
            tracer = Tracer(self._scope, function, self._reach)
            yield from self._block((function or self._tree).body, tracer, is_certain)

    def _block(self, statements: Sequence[ast.stmt], tracer: Tracer, is_certain: bool) -> Iterator[Assertion]:
        for statement in statements:
            if change := Alterer(tracer, self._rng).change(statement):
                yield Assertion(statement, change, self._test, is_certain)
            else:
                yield from self._inside(statement, tracer, is_certain)
                is_certain = is_certain and not _may_leave(statement)

    def _inside(self, statement: ast.stmt, tracer: Tracer, is_certain: bool) -> Iterator[Assertion]:
        match statement:
            case ast.Expr(value=ast.Call() as call) | ast.Expr(value=ast.Await(value=ast.Call() as call)):
                is_own = isinstance(call.func, ast.Name) or ast.unparse(call.func).startswith("self.")
                if is_own and (helper := self._functions.get(name_of(call))):
                    yield from self._function(helper, is_certain)
            case ast.For(iter=table, body=body):
                yield from self._block(body, tracer, is_certain and tracer.is_table(table))
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__")), body=body) | ast.Try(handlers=[], body=body):
                yield from self._block(body, tracer, is_certain)
            case ast.If(body=body, orelse=otherwise) | ast.While(body=body, orelse=otherwise):
                yield from self._block([*body, *otherwise], tracer, is_certain=False)
            case ast.With(items=items, body=body) | ast.AsyncWith(items=items, body=body):
                if not any(_SWALLOWING.search(ast.unparse(item)) for item in items):
                    yield from self._block(body, tracer, is_certain)


def _may_leave(statement: ast.stmt) -> bool:
    return not isinstance(statement, Function | ast.ClassDef) and any(
        isinstance(node, ast.Return | ast.Break | ast.Continue) for node in ast.walk(statement)
    )
