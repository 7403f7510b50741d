"""Small faults in right code, each made by changing one token of its syntax tree."""

from collections.abc import Iterator
from dataclasses import dataclass

from rankwise.diffs import hunks_of, lines_of, make_patch
from rankwise.grading.static.trees import NUMBERS, Node, Source, is_readable
from rankwise.layouts import is_test_file
from rankwise.records import Files

_BOTH_WAYS = [
    *(("<", "<="), (">", ">="), ("==", "!="), ("===", "!=="), ("+", "-"), ("+=", "-="), ("<<", ">>"), ("&", "|")),
    *(("and", "or"), ("&&", "||"), ("True", "False"), ("true", "false"), ("min", "max"), ("any", "all")),
    ("break", "continue"),
]
_SWAPS = {"*": "+", "/": "*", "//": "*", "%": "*", "**": "*", "*=": "+=", "not": ""}
_SWAPS |= {old: new for pair in _BOTH_WAYS for old, new in (pair, pair[::-1])}
# Elsewhere the same signs unpack arguments, import everything or enclose types.
_OPERATIONS = ("_operator", "binary_expression", "augmented_assignment", "assignment_expression")


@dataclass(frozen=True)
class Mutant:
    files: Files  # The whole repository.
    change: str  # In words, with its place.


def mutants_of(start: Files, solved: Files) -> Iterator[Mutant]:
    """Only in the lines that the solution adds, since the task's tests need not cover the others."""
    for hunk in hunks_of(make_patch(start, solved)):
        if is_readable(hunk.path) and not is_test_file(hunk.path) and hunk.added:
            text, added = solved[hunk.path], range(hunk.new_start, hunk.new_start + len(hunk.added))
            for node in Source(hunk.path, {1: text}).overlapping(added):
                if node.is_token and (new := _replacement(node)) is not None:
                    change = f"`{node.text}` as `{new}`" if new else f"no `{node.text}`"
                    mutated = solved | {hunk.path: _replaced(text, node, new)}
                    yield Mutant(mutated, f"{change} at {hunk.path}:{node.line}")


def _replacement(token: Node) -> str | None:
    holder = token.parent.kind if token.parent else ""
    if token.kind in NUMBERS:
        return str(int(token.text) + 1) if token.text.isdecimal() and len(token.text) < 20 else None
    if token.text in ("min", "max", "any", "all"):
        return _SWAPS[token.text] if holder == "call" else None
    is_word = token.text in ("True", "False", "true", "false", "break", "continue")
    return _SWAPS.get(token.text) if is_word or holder.endswith(_OPERATIONS) else None


def _replaced(text: str, token: Node, new: str) -> str:
    lines = lines_of(text)
    line = lines[token.line - 1].encode()  # A column counts bytes.
    lines[token.line - 1] = line[: token.column].decode() + new + line[token.column + len(token.text) :].decode()
    return "".join(lines)
