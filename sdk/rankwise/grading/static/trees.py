"""Syntax trees of six languages, with one vocabulary for the few kinds of node that the grader looks at.

A patch without its repository shows only sections of a file. tree-sitter parses those too, as far as they go.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import tree_sitter
import tree_sitter_go
import tree_sitter_java
import tree_sitter_javascript
import tree_sitter_python
import tree_sitter_rust
import tree_sitter_typescript

COMMENTS = {"comment", "line_comment", "block_comment"}
STRINGS = {
    *("string", "template_string", "string_literal", "interpreted_string_literal", "raw_string_literal"),
    *("char_literal", "character_literal", "rune_literal"),
}
NUMBERS = {
    *("integer", "float", "number", "int_literal", "float_literal", "integer_literal"),
    *("decimal_integer_literal", "hex_integer_literal", "decimal_floating_point_literal"),
}
CALLS = {"call", "call_expression", "method_invocation", "macro_invocation"}
BLOCKS = {"block", "statement_block", "statement_list"}
HANDLERS = {"except_clause", "catch_clause"}
LAMBDAS = {"arrow_function", "function_expression"}
FUNCTIONS = {
    *("function_definition", "function_declaration", "function_item", "generator_function_declaration"),
    *("method_definition", "method_declaration", "constructor_declaration"),
}

_GRAMMARS = {
    (".py", ".pyi"): tree_sitter_python.language,
    (".js", ".jsx", ".mjs", ".cjs"): tree_sitter_javascript.language,
    (".ts", ".mts", ".cts"): tree_sitter_typescript.language_typescript,
    (".tsx",): tree_sitter_typescript.language_tsx,
    (".go",): tree_sitter_go.language,
    (".rs",): tree_sitter_rust.language,
    (".java",): tree_sitter_java.language,
}
_LANGUAGES = {suffix: tree_sitter.Language(grammar()) for suffixes, grammar in _GRAMMARS.items() for suffix in suffixes}
_MAX_DEPTH = 100  # No sensible code nests deeper, and a patch that does must not make the grader slow.
_QUOTED = re.compile(r"""\w{0,2}#*("{3}|'{3}|["'`])(.*)\1#*""", re.DOTALL)


def is_readable(path: str) -> bool:
    return PurePosixPath(path).suffix in _LANGUAGES


@dataclass(frozen=True, eq=False)
class Node:
    """A node of a syntax tree. Its line numbers are those of the whole file, counted from 1."""

    _node: tree_sitter.Node
    _first_line: int  # Of the section that was parsed.
    parent: "Node | None" = None
    _depth: int = 0

    @property
    def kind(self) -> str:
        """The grammar's name for it. Keywords and punctuation have none."""
        return self._node.type if self._node.is_named else ""

    @cached_property
    def text(self) -> str:
        return (self._node.text or b"").decode(errors="replace")

    @property
    def line(self) -> int:
        return self._first_line + self._node.start_point[0]

    @property
    def last_line(self) -> int:
        row, column = self._node.end_point
        return max(self.line, self._first_line + (row - 1 if column == 0 else row))

    @property
    def column(self) -> int:
        return self._node.start_point[1]

    @property
    def span(self) -> tuple[int, int]:
        """Where it starts and stops, in bytes of the section that was parsed."""
        return self._node.byte_range

    @property
    def has_error(self) -> bool:
        return self._node.has_error

    @cached_property
    def children(self) -> list["Node"]:
        nodes = self._node.children if self._depth < _MAX_DEPTH else []
        return [Node(node, self._first_line, self, self._depth + 1) for node in nodes]

    @property
    def parts(self) -> list["Node"]:
        """Its children, without keywords, punctuation and comments."""
        return [child for child in self.children if child.kind and child.kind not in COMMENTS]

    def field(self, name: str) -> "Node | None":
        """The child that plays this part, such as "body"."""
        found = self._node.child_by_field_name(name)
        return next((child for child in self.children if child._node == found), None)

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def walk(self, lines: range | None = None) -> Iterator["Node"]:
        """Itself and all below it, as far as they overlap these lines. It enters no string and no comment."""
        pending = [self]
        while pending:
            node = pending.pop()
            if lines is None or (lines and node.line < lines.stop and node.last_line >= lines.start):
                yield node
                if not node.is_token:
                    pending += reversed(node.children if lines is None else node._children_near(lines))

    def _children_near(self, lines: range) -> list["Node"]:
        first = bisect_left(self.children, lines.start, key=lambda child: child.last_line)
        return self.children[first : bisect_left(self.children, lines.stop, key=lambda child: child.line)]

    @property
    def is_token(self) -> bool:
        return self.kind in STRINGS or self.kind in COMMENTS or not self._node.child_count

    @property
    def is_prose(self) -> bool:
        """A comment, or a string that stands alone as a docstring does."""
        holder = self.parent
        stands_alone = holder is not None and holder.kind == "expression_statement" and len(holder.children) == 1
        return self.kind in COMMENTS or (self.kind == "string" and stands_alone)

    @property
    def is_name(self) -> bool:
        return self.kind.endswith("identifier") and self.is_token

    @property
    def tokens(self) -> list["Node"]:
        return [node for node in self.walk() if node.is_token and node.text and not node.is_prose]

    @property
    def literal(self) -> str | None:
        """What a string holds, or a number's digits. None for any other node."""
        if self.kind in STRINGS:
            return quoted[2] if (quoted := _QUOTED.fullmatch(self.text)) else self.text
        if self.kind in NUMBERS:
            return re.sub(r"_|(?<=\d)([iuf]\d+|[iu]size|[LlnFf])$", "", self.text)
        return None

    @property
    def literals(self) -> list[str]:
        return [value for token in self.tokens if (value := token.literal) is not None]

    @property
    def arguments(self) -> "Node | None":
        return self.field("arguments") or next((part for part in self.parts if part.kind == "token_tree"), None)

    @cached_property
    def callee(self) -> str:
        """What a call calls, as written: `console.log` or `println!`. Empty for any other node."""
        if self.kind not in CALLS or not (arguments := self.arguments):
            return ""
        return "".join(self.text[: len(self.text) - len(arguments.text)][-200:].split())

    @property
    def function_name(self) -> str:
        """The name of the function that it defines, or else empty."""
        value = self.field("value") if self.kind == "variable_declarator" else None
        if self.kind in FUNCTIONS or (value and value.kind in LAMBDAS):
            return name.text if (name := self.field("name")) else ""
        return ""

    @property
    def header(self) -> str:
        """Its text without its last part, which is the body: `except KeyError:` for a handler."""
        return self.text[: len(self.text) - len(self.parts[-1].text)] if self.parts else ""

    @property
    def is_main_guard(self) -> bool:
        return self.kind == "if_statement" and "__main__" in self.text[:40]

    @property
    def statements(self) -> list["Node"]:
        """The statements of a block. Any other node gives itself alone."""
        return [one for part in self.parts for one in part.statements] if self.kind in BLOCKS else [self]


class Source:
    """A file, or the sections of it that a patch shows. In a language that we cannot read, it has no nodes."""

    def __init__(self, path: str, sections: Mapping[int, str]) -> None:
        """Each section comes under the number of its first line."""
        language = _LANGUAGES.get(PurePosixPath(path).suffix)
        trees = {line: tree_sitter.Parser(language).parse(text.encode()) for line, text in sections.items() if language}
        self.text = "\n".join(sections.values())
        self.roots = tuple(Node(tree.root_node, line) for line, tree in trees.items())

    def overlapping(self, lines: range | None = None) -> list[Node]:
        return [node for root in self.roots for node in root.walk(lines)]

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", self.text))


def mentions(text: str, value: str) -> bool:
    """Whether a name or a literal stands in a text as a whole, and not as part of a longer word or number."""
    return value in text and bool(re.search(rf"(?<!\w)(?<!\d\.){re.escape(value)}(?!\w|\.\d)", text))
