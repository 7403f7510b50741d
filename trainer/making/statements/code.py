"""Reads and quotes the code of a test."""

import re
from collections.abc import Mapping
from textwrap import dedent

from rankwise.grading.static.trees import BLOCKS, COMMENTS, Node

Cuts = Mapping[Node, str]  # What stands in the place of some nodes.

STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*["]"""
_GONE, _BREAK_IN_STRING = "\0", "\1"


def text_of(node: Node, cuts: Cuts) -> str:
    """From the left margin, and without comments, which may tell of a fix."""
    *_, root = node, *node.ancestors()
    line = root.text.split("\n")[node.line - root.line]
    text = line[: len(line) - len(line.lstrip())] + _with_cuts(node, cuts).replace("\r\n", "\n")
    text = re.sub(rf"(\n\s*{_GONE}+[ \t;{_GONE}]*)+(?=\n|$)", "", text)
    return dedent(re.sub(rf"[ \t]*{_GONE}", "", text)).replace(_BREAK_IN_STRING, "\n")


def statements_in(node: Node) -> list[Node]:
    """At any depth."""
    return [statement for block in node.walk() if block.kind in BLOCKS for statement in block.parts]


def assigned_by(statement: Node) -> set[str]:
    """The variables to which it gives a value, or the function or class that it defines."""
    if name := (statement.field("definition") or statement).field("name"):
        return {name.text}
    parts = [part for part in statement.parts if part.kind.startswith(("assignment", "variable_declarator"))]
    targets = [part.parts[0].text for part in parts]
    return {name for target in targets if not re.search(r"\.|\w\[", target) for name in names_in(target)}


def names_in(code: str) -> set[str]:
    return set(re.findall(r"[^\W\d][\w$]*", code))


def variables_in(code: str) -> set[str]:
    """The names that it reads, without attributes, keyword arguments and the words of plain strings."""
    code = re.sub(rf"(?<!\bf)(?:{STRING})", "", code)
    return set(re.findall(r"(?<![\w$])(?<![^.]\.)[^\W\d][\w$]*+(?!=[^=>])", code))


def parameters_of(body: Node) -> list[str]:
    """Of the function with this body."""
    listed = body.parent and (body.parent.field("parameters") or body.parent.field("parameter"))
    return [re.split(r"\W", one.text)[0] for one in listed.parts or [listed]] if listed else []


def _with_cuts(node: Node, cuts: Cuts) -> str:
    if node in cuts or node.kind in COMMENTS:
        return cuts.get(node) or _GONE
    if node.is_token:
        return re.sub(r"\r?\n", _BREAK_IN_STRING, node.text)  # So that its lines keep their indentation.
    data, start = node.text.encode(), node.span[0]
    pieces, end = [], 0
    for child in node.children:
        pieces += [data[end : child.span[0] - start].decode(), _with_cuts(child, cuts)]
        end = child.span[1] - start
    return "".join([*pieces, data[end:].decode()])
