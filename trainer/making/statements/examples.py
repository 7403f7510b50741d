"""Cuts a failing test down to the code that shows its failure. Its other cases and expected values stay hidden."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rankwise.grading.static.trees import BLOCKS, Node, Source
from rankwise.records import Files
from trainer.environments.layouts import function_of
from trainer.making.statements.code import assigned_by, names_in, parameters_of, statements_in, text_of, variables_in
from trainer.making.statements.definitions import as_imported, definitions_for
from trainer.making.statements.failures import Failure
from trainer.making.statements.tables import case_in, case_variables, hides_a_table, tables_cut
from trainer.making.titles import fixed_titles, pattern_for, plain_name, specificity, titles_of

_CONTEXT = r"(s*t+|s\d+t|t\d+|test|tap)"  # What tape and its like hand to a test, under its usual names.
_CONTEXT_CHECKS = r"\.(?!test|plan|end|mock|teardown)(?=\w+\()"
_ASSERTION = re.compile(
    rf"""(?x) (await\ )? ( assert\b | (with\ )?(self\.|pytest\.|np\.testing\.)?_?(assert|raises|warns|check|fail)\w*\(
        | expect[.(]
        | {_CONTEXT}{_CONTEXT_CHECKS} | (strict|deep|deepStrict)?[eE]qual\( )
    | .*\.should\b"""
)
_READING = re.compile(r"get|is|has|to|as|count|keys|items|values|(start|end)s[wW]ith")
_NO_CODE = re.compile(r"\.\.\.|^<|[=(\[ ]<[\w.]+[>:]")  # A printed value that is cut short, or holds a bare object.
_FEW_LINES, _MAX_LINES = 8, 30


@dataclass(frozen=True)
class Example:
    path: str
    title: str  # What the test says that it tests.
    definitions: str
    code: str
    line: int  # Of the statement that fails, with which the code ends.
    is_exact: bool  # Whether that statement is known to be the one, and no step before it is missing.
    shows_input: bool  # It does not if it runs over a table whose failing row could not be found.
    stands_alone: bool  # Whether it also shows every helper and fixture that it uses.

    @property
    def text(self) -> str:
        return f"{self.definitions}\n\n{self.code}".strip()


def example_of(test: str, failure: Failure, files: Files) -> Example | None:
    if not (found := _find(test, failure, files)):
        return None
    path, body, title = found
    lines = [line for file, line in failure.frames if f"/{file}".endswith(f"/{path}") or path.endswith(f"/{file}")]
    statements = statements_in(body) if body.kind in BLOCKS else [body]
    holders = ([one for one in statements if one.line <= line <= one.last_line] for line in lines)
    reached = [max(found, key=lambda one: one.span[0]) for found in holders if found]
    assertions = [one for one in statements if _ASSERTION.match(one.text)]
    if not (last := next(iter([*(one for one in reached if one in assertions), *reached, *assertions]), None)):
        return None
    clue = f"{test}\n{failure.error}\n{failure.arguments}"
    cuts = tables_cut(body, clue) | dict.fromkeys(_needless(last, body), "")
    steps = [text_of(step, cuts) for step in (body.parts if body.kind in BLOCKS else [body]) if step not in cuts]
    is_whole = "\n".join(steps).count("\n") < _MAX_LINES
    while steps[1:] and "\n".join(steps).count("\n") >= _MAX_LINES:
        del steps[0]
    case, variables = list(_case(body, failure, clue)), case_variables(body)
    if variables and not case:
        title = test.rpartition("::")[2]  # Only its full name tells which case it is.
    code = "\n".join([*case, *([] if is_whole else ["..."]), *steps])
    is_exact = is_whole and (bool(reached) or len(assertions) == 1)
    definitions, are_all_shown = definitions_for(code, path, body, cuts)
    unset = variables - {name for row in case for name in names_in(row.partition(" = ")[0])}
    shows_input = not (unset & variables_in(code) or hides_a_table(definitions + code, cuts))
    code = code if path.endswith(".py") else _with_plain_assertions(code, body, variables)
    return Example(path, title, definitions, code, last.line, is_exact, shows_input, shows_input and are_all_shown)


def _with_plain_assertions(code: str, body: Node, variables: set[str]) -> str:
    """tape's `st.equal(...)` becomes `assert.equal(...)`, since the example does not show where `st` comes from."""
    handed = {name for one in (body, *body.ancestors()) for name in parameters_of(one)} - variables
    return re.sub(
        rf"(?m)^(\s*(?:await )?){_CONTEXT}(?={_CONTEXT_CHECKS})",
        lambda found: f"{found[1]}assert" if found[2] in handed else found[0],
        code,
    )


def _find(test: str, failure: Failure, files: Files) -> tuple[str, Node, str] | None:
    """The file, body and title of the test whose name fits best. Of several, the one in the traceback."""
    found = []
    for path, text in files.items():
        for body, title, pattern in _tests_in(path, text):
            name = function_of(test) if path.endswith(".py") else plain_name(test)
            is_traced = any(file.endswith(path) and body.line <= at <= body.last_line for file, at in failure.frames)
            if (fits := bool(re.search(pattern, name))) or is_traced:
                owners = [owner.text for one in body.ancestors() if (owner := one.field("name"))]
                closeness = specificity(pattern) + sum(map(test.__contains__, (path, *owners)))
                found.append(((is_traced, fits, closeness), path, body, title))
    return max(found, key=lambda one: one[0])[1:] if found else None


@lru_cache(maxsize=64)
def _tests_in(path: str, text: str) -> list[tuple[Node, str, str]]:
    """The body of each, its title, and a pattern for its name."""
    tests = []
    for node in Source(path, {1: text}).overlapping():
        if path.endswith(".py") and (name := node.function_name).startswith("test") and (body := node.field("body")):
            tests.append((body, name.removeprefix("test").replace("_", " ").strip(), f"^{name}$"))
        elif (titles := titles_of(node)) and node.arguments:
            bodies = [body for part in node.arguments.parts[1:] if (body := part.field("body"))]
            tests += [(body, ": ".join(fixed_titles(titles)), pattern_for(titles)) for body in bodies[:1]]
    return tests


def _needless(last: Node, body: Node) -> Iterator[Node]:
    """The statements after `last`, the assertions before it, and in a long test the steps that it does not need."""
    statements = statements_in(body)
    variables = {name for one in statements for name in assigned_by(one)}
    for holder in (one for one in (last, *last.ancestors()) if one in statements and one.parent):
        steps = holder.parent.parts if holder.parent else []
        earlier, used = steps[: steps.index(holder)], variables & names_in(holder.text)
        kept = [one for one in earlier if not _only_checks(one, used)]
        if sum(one.last_line - one.line + 1 for one in kept) > _FEW_LINES:
            kept = _needed_by(holder, kept, variables)
        yield from (one for one in steps if one is not holder and one not in kept)
        for inner in (inner for one in kept if not assigned_by(one) for inner in statements_in(one)):
            if _only_checks(inner, used) and inner.parent and not _only_checks(inner.parent, used):
                yield inner


def _only_checks(statement: Node, variables: set[str]) -> bool:
    """Whether it holds nothing but assertions, none of which may change one of these variables through a method."""
    if statement.children[0].is_prose or re.match(r"\w+\.plan\(", statement.text):
        return True
    if _ASSERTION.match(statement.text):
        calls = (one.callee.partition(".") for one in statement.walk() if "." in one.callee)
        return not any(owner in variables and not _READING.match(method) for owner, _, method in calls)
    inner = statements_in(statement)
    outermost = [one for one in inner if not any(outer in inner for outer in one.ancestors())]
    return bool(inner) and not assigned_by(statement) and all(_only_checks(one, variables) for one in outermost)


def _needed_by(last: Node, earlier: Sequence[Node], variables: set[str]) -> list[Node]:
    """Those that set or use a variable which a later one needs, or that work on something outside the test."""
    needed, kept = names_in(last.text), []
    for statement in reversed(earlier):
        assigned, used = assigned_by(statement), names_in(statement.text)
        if assigned & needed if assigned else used & variables & needed or not used & variables:
            value = names_in(statement.text.partition("=")[2]) if assigned else used
            needed = (needed - assigned) | (used - assigned) | value
            kept.append(statement)
    return kept


def _case(body: Node, failure: Failure, clue: str) -> Iterator[str]:
    """The values with which a parametrised test, or one that a loop defines, was run."""
    definition = body.parent
    decorators = definition.parent.text[: -len(definition.text)] if definition and definition.parent else ""
    listed = names_in(" ".join(re.findall(r"""parametrize\(\s*([\[(][^\])]*|"[^"]*|'[^']*)""", decorators)))
    printed = {name: as_imported(value, body) for name, value in failure.arguments if name in listed}
    is_rebound = any(assigned_by(step) & listed for step in statements_in(body))  # pytest prints the latest values.
    if printed and not is_rebound and not any(_NO_CODE.search(value) for value in printed.values()):
        yield from (f"{name} = {value}" for name, value in printed.items())
    else:
        rows = [row for outer in reversed(list(body.ancestors())) for row in case_in(outer, clue)]
        yield from rows or (f"{name} = {value}" for name, value in printed.items())
