"""Cuts a failing test down to the code that shows its failure. Its other cases and expected values stay hidden."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from textwrap import dedent

from rankwise.grading.static.trees import BLOCKS, COMMENTS, Node, Source
from rankwise.records import Files
from trainer.environments.layouts import function_of
from trainer.making.statements.failures import Failure
from trainer.making.statements.tables import case_in, with_one_case

_TEST_CALL = re.compile(r"(\w+\.)?(it|test|specify)\b")
_SUITE_CALL = re.compile(r"(\w+\.)?(describe|context|suite|it|test)\b")
_PLACEHOLDER = re.compile(r"\$\{[^}]*\}|%[a-z#]|\$[\w.]+|\\.")
_ASSERTION = re.compile(
    r"""(?x) (await\ )? ( (with\ )?(self\.|pytest\.|np\.testing\.)?_?(assert|raises|warns|expect|check|fail)
    | (t|st|tt|s2t|test|tap)\.(?!test|plan|end|mock|teardown)\w+\( | (strict|deep|deepStrict)?[eE]qual\( ) | .*\.should\b"""
)
_SET_UP = re.compile(r"(setUp|setup_method|setup|beforeEach|before|beforeAll)$")
_FEW_LINES, _MAX_LINES, _MAX_DEFINITION_LINES = 8, 30, 12


@dataclass(frozen=True)
class Example:
    path: str
    title: str  # What the test says that it tests.
    code: str
    line: int  # Of the statement that fails, with which the code ends.
    is_located: bool  # Whether a traceback showed that it is this statement.


def example_of(test: str, failure: Failure, files: Files) -> Example | None:
    if not (found := _find(test, failure, files)):
        return None
    path, body, title = found
    lines = [line for file, line in failure.frames if f"/{file}".endswith(f"/{path}") or path.endswith(f"/{file}")]
    statements = [one for node in body.walk() if node.kind in BLOCKS for one in node.parts] or [body]
    located = [[one for one in statements if one.line <= line <= one.last_line] for line in lines]
    reached = [max(found, key=lambda one: one.span[0]) for found in located if found]
    assertions = [one for one in statements if _ASSERTION.match(one.text)]
    last = next((one for one in reached if one in assertions), None) or next(iter([*reached, *assertions]), None)
    if not last:
        return None
    clue = f"{test}\n{failure.error}\n{failure.arguments}"
    steps = _steps_to(last, body, clue)
    code = [*_case(body, failure, clue), *steps]
    code = [*_definitions(body, "\n".join(code), clue), *code]
    return Example(path, title, _from_the_root("\n".join(code), path), last.line, bool(reached) or len(assertions) == 1)


def _find(test: str, failure: Failure, files: Files) -> tuple[str, Node, str] | None:
    """The file, body and title of the test whose name fits best. Of several, the one in the traceback."""
    found = []
    for path, text in files.items():
        for body, title, pattern in _tests_in(path, text):
            name = function_of(test) if path.endswith(".py") else " ".join(re.sub(" [>›] ", " ", test).split())  # noqa: RUF001
            is_traced = any(file.endswith(path) and body.line <= at <= body.last_line for file, at in failure.frames)
            if (fits := bool(re.search(pattern, name))) or is_traced:
                owners = [name.text for one in body.ancestors() if (name := one.field("name"))]
                closeness = len(pattern.replace(".*", "")) + sum(map(test.__contains__, (path, *owners)))
                found.append(((is_traced, fits, closeness), path, body, title))
    return max(found, key=lambda one: one[0])[1:] if found else None


@lru_cache(maxsize=64)
def _tests_in(path: str, text: str) -> list[tuple[Node, str, str]]:
    """The body of each, its title, and a pattern for its name."""
    tests = []
    for node in Source(path, {1: text}).overlapping():
        if path.endswith(".py") and (name := node.function_name).startswith("test") and (body := node.field("body")):
            tests.append((body, name.removeprefix("test").replace("_", " ").strip(), f"^{name}$"))
        elif _TEST_CALL.match(node.callee) and node.arguments and len(parts := node.arguments.parts) > 1:
            calls = [one for one in (node, *node.ancestors()) if _SUITE_CALL.match(one.callee) and one.arguments]
            titles = [one.arguments.parts[0] for one in reversed(calls) if one.arguments and one.arguments.parts]
            pieces = [piece for one in titles for text in one.literals for piece in _PLACEHOLDER.split(text)]
            pattern = ".*".join(re.escape(" ".join(piece.split())) for piece in pieces)
            fixed = (one.literal for one in titles if one.literal and not _PLACEHOLDER.search(one.literal))
            if body := next(filter(None, (part.field("body") for part in parts[1:])), None):
                tests.append((body, ": ".join(fixed), pattern))
    return tests


def _steps_to(last: Node, block: Node, clue: str) -> list[str]:
    """The statements of a block that lead up to `last`, which may lie deeper."""
    if last is block:
        return [_text_of(block)]
    holder = next(one for one in (last, *last.ancestors()) if one.parent is block)
    earlier = [one for one in block.parts if one.span[0] < holder.span[0] and not one.children[0].is_prose]
    earlier = [one for one in earlier if not _only_checks(one, holder) and not re.match(r"\w+\.plan\(", one.text)]
    if sum(one.last_line - one.line + 1 for one in earlier) > _FEW_LINES:
        earlier = _needed_by(holder, earlier)
    steps = [*(with_one_case(one, _text_of(one), holder, clue) for one in earlier), _cut_to(last, holder, clue)]
    while len(steps) > 1 and sum(step.count("\n") + 1 for step in steps) > _MAX_LINES:
        steps[:2] = (
            ["..."] if steps[0] == "..." and len(steps) > 2 else steps[1:2] if steps[0] == "..." else ["...", steps[1]]
        )
    return steps


def _cut_to(last: Node, holder: Node, clue: str) -> str:
    """A loop or a callback keeps only the statements that lead up to `last`."""
    if holder is last:
        return with_one_case(holder, _text_of(holder), holder, clue)
    inner = [one for one in last.ancestors() if one.kind in BLOCKS and holder in one.ancestors()][-1]
    first, final = inner.parts[0], inner.parts[-1]
    steps = "\n".join(_steps_to(last, inner, clue)).replace("\n", "\n" + _indent_of(first))
    data, (start, _) = holder.text.encode(), holder.span
    text = data[: first.span[0] - start].decode() + steps + data[final.span[1] - start :].decode()
    return with_one_case(holder, dedent(_indent_of(holder) + text), holder, clue)


def _only_checks(statement: Node, later: Node) -> bool:
    """Whether it is an assertion that changes nothing for a later statement, as a call of a method might."""
    if not any(_ASSERTION.match(one.text) for one in statement.walk() if one.kind.endswith("_statement")):
        return False
    if _assigned(statement):
        return False
    variables = {name for one in (statement.parent.parts if statement.parent else ()) for name in _assigned(one)}
    calls = (one.callee.partition(".") for one in statement.walk() if "." in one.callee)
    changed = {owner for owner, _, method in calls if not re.match(r"get|is|has|to|as|count|keys|items|values", method)}
    return not changed & variables & _names(later.text)


def _needed_by(last: Node, earlier: Sequence[Node]) -> list[Node]:
    variables = {name for one in earlier for name in _assigned(one)}
    needed, kept = _names(last.text), []
    for statement in reversed(earlier):
        assigned, used = _assigned(statement), _names(statement.text)
        if assigned & needed if assigned else used & variables & needed or not used & variables:
            needed = (needed - assigned) | _names(statement.text.partition("=")[2] if assigned else statement.text)
            needed |= used - assigned
            kept.append(statement)
    return kept[::-1]


def _case(body: Node, failure: Failure, clue: str) -> Iterator[str]:
    """The values with which a parametrised test, or one that a loop defines, was run."""
    definition = body.parent
    decorators = definition.parent.text[: -len(definition.text)] if definition and definition.parent else ""
    listed = _names(" ".join(re.findall(r"""parametrize\(\s*([\[(][^\])]*|"[^"]*|'[^']*)""", decorators)))
    printed = {name: value for name, value in failure.arguments if name in listed}
    if printed and not any(re.search(r"\.\.\.|^<", value) for value in printed.values()):
        yield from (f"{name} = {value}" for name, value in printed.items())
    else:
        rows = [row for outer in reversed(list(body.ancestors())) for row in case_in(outer, clue)]
        yield from rows or (f"{name} = {value}" for name, value in printed.items())


def _definitions(body: Node, code: str, clue: str) -> list[str]:
    """The imports, helpers, fixtures and set-up that the code uses, from the blocks around the test."""
    blocks = [one for one in body.ancestors() if one.kind in BLOCKS or not one.parent]
    around = [one for block in blocks for one in block.parts if one not in body.ancestors()]
    chosen: dict[Node, str] = {}
    for _ in range(2):
        used = _names("\n".join([code, *chosen.values()]))
        for statement in around:
            if statement not in chosen and (text := _definition(statement, used, code, body, clue)):
                chosen[statement] = text
    room, shown = _MAX_LINES, []
    for statement, text in chosen.items():
        if (size := text.count("\n") + 1) <= min(room, _MAX_DEFINITION_LINES):
            room -= size
            shown.append((statement.span, text))
    return [*(text for _, text in sorted(shown)), ""] if shown else []


def _definition(statement: Node, used: set[str], code: str, body: Node, clue: str) -> str:
    definition = statement.field("definition") or statement
    hook = definition.function_name or next((part.callee for part in statement.parts), "")
    if _SET_UP.match(hook):
        steps = (
            next(one for one in definition.walk() if one.kind in BLOCKS or one is definition.parts[-1].parts[-1:]).parts
            if "{" in definition.text or definition.function_name
            else []
        )
        return "\n".join(_text_of(one) for one in steps if _sets(one, used))
    if statement.kind.startswith("import"):
        return _import_of(statement, used)
    name = definition.field("name")
    if not ({name.text} if name else _assigned(statement)) & used or definition.function_name.startswith("test"):
        return ""
    if _assigned(statement) and _assigned(statement) <= {one for step in body.parts for one in _assigned(step)}:
        return ""
    return with_one_case(statement, _text_of(statement), body, clue)


def _sets(step: Node, used: set[str]) -> bool:
    target = re.match(r"(?:self\.|this\.)?(\w+)", step.text)
    return bool(target and target[1] in used)


def _import_of(statement: Node, used: set[str]) -> str:
    """On one line, and with only the names in use."""
    text = " ".join(re.sub(r"#.*|(?<!:)//.*|\\\n", "", statement.text).split())
    if found := re.fullmatch(r"(from \S+ import )\(?(.*?)\)?()|(import (?:\w+, )?\{ ?)(.*?)( ?\} from .*)", text):
        before, names, after = (group for group in found.groups() if group is not None)
        kept = [name.strip() for name in names.split(",") if name.strip() and name.split()[-1] in used | {"*"}]
        return before + ", ".join(kept) + after if kept else ""
    return text if _names(text.partition(" from ")[0]) - {"import", "as"} & used else ""


def _from_the_root(code: str, path: str) -> str:
    """JavaScript's relative imports, as they would be written in the repository's root."""

    def moved(found: re.Match[str]) -> str:
        return "./" + posixpath.normpath(posixpath.join(posixpath.dirname(path), found[0])).removeprefix(".")

    return re.sub(r"""(?:(?<=require\(["'])|(?<=from ["']))\.[^"']*""", moved, code)


def _assigned(statement: Node) -> set[str]:
    """The variables to which it gives a value."""
    parts = [part for part in statement.parts if part.kind.startswith(("assignment", "variable_declarator"))]
    targets = [part.parts[0] for part in parts if not re.search(r"\.|\w\[", part.parts[0].text)]
    return {name for target in targets for name in _names(target.text)}


def _names(code: str) -> set[str]:
    return set(re.findall(r"[^\W\d][\w$]*", code))


def _text_of(node: Node) -> str:
    """Without comments on lines of their own, which may tell of a fix."""
    text = _indent_of(node) + node.text
    for comment in (one for one in node.walk() if one.kind in COMMENTS):
        text = re.sub(rf"\s*{re.escape(comment.text)}(?=\r?\n|$)", "", text, count=1)
    return dedent(text.replace("\r\n", "\n"))


def _indent_of(node: Node) -> str:
    *_, root = node, *node.ancestors()
    line = root.text.split("\n")[node.line - root.line]
    return line[: len(line) - len(line.lstrip())]
