"""Tests often run over a table of cases. A statement shows only the row that failed."""

import re
from collections.abc import Iterator

from rankwise.grading.static.trees import Node, mentions
from trainer.making.statements.code import Cuts, names_in, text_of

_TABLES = {"list", "tuple", "set", "dictionary", "expression_list", "array", "object"}
_LOOPS = {"for_statement", "for_in_statement"}
_RUNS_OVER = re.compile(r"\.(forEach|map|each|for)$|\b(parametrize|expand)$")


def case_in(outer: Node, clue: str) -> Iterator[str]:
    """If a node around a test repeats it for each row of a table, the assignment of the row that failed."""
    for variables, source in _repetitions(outer):
        if (table := _table_of(source)) and (row := _row_in(table, clue)):
            value = _on_one_line(row)
            if row.kind == "pair" and any(child.text == "in" for child in outer.children):
                value = repr(row.parts[0].literal or row.parts[0].text)
            elif row.kind == "pair":
                value = f"[{row.parts[0].literal or row.parts[0].text!r}, {_on_one_line(row.parts[1])}]"
            elif row.callee.endswith("param"):
                value = ", ".join(one.text for one in row.parts[-1].parts if one.kind != "keyword_argument")
            yield f"{variables} = {value}" if outer.kind == "decorated_definition" else f"const {variables} = {value};"


def case_variables(body: Node) -> set[str]:
    """Those that the loops and parametrisations around a test set."""
    return {name for outer in body.ancestors() for names, _ in _repetitions(outer) for name in names_in(names)}


def hides_a_table(code: str, cuts: Cuts) -> bool:
    """Whether the code runs over a table of which no row is shown."""
    return any(cut[1:-1] == "..." and cut in code for cut in cuts.values())


def tables_cut(body: Node, clue: str) -> dict[Node, str]:
    """Each table that a test runs over, as the row that failed, or else as no row."""
    cuts = {}
    for table in (_table_of(source) for node in (*body.ancestors(), *body.walk()) for _, source in _repetitions(node)):
        if table and len(table.parts) > 1:
            row = _row_in(table, clue)
            if row or any(part.kind in _TABLES | {"pair"} for part in table.parts):  # Inputs alone give nothing away.
                opening, closing = ("(", ")") if table.kind == "expression_list" else (table.text[0], table.text[-1])
                cuts[table] = opening + (_on_one_line(row) + "," * (opening == "(") if row else "...") + closing
    return cuts


def _on_one_line(row: Node) -> str:
    has_long_string = any(token.line != token.last_line for token in row.tokens)
    return text_of(row, {}) if has_long_string else re.sub(r"\s*\n\s*", " ", text_of(row, {}))


def _repetitions(node: Node) -> Iterator[tuple[str, Node]]:
    """The variables of a loop, a `forEach` or a parametrisation, and what it runs over."""
    if node.kind in _LOOPS and (left := node.field("left")) and (right := node.field("right")):
        yield left.text, right
    elif node.kind == "decorated_definition":
        for call in (part.parts[0] for part in node.parts if part.kind == "decorator"):
            if call.callee.endswith("parametrize") and call.arguments and len(parts := call.arguments.parts) > 1:
                yield ", ".join(re.findall(r"\w+", " ".join(parts[0].literals))), parts[1]
    elif (function := node.field("function")) and node.arguments and node.arguments.parts:
        callback = node.arguments.parts[-1]
        parameters = callback.field("parameters") or callback.field("parameter")
        names = [(one.field("pattern") or one).text for one in parameters.parts or [parameters]] if parameters else []
        if names and _RUNS_OVER.search(function.callee) and function.arguments and function.arguments.parts:
            yield names[0] if len(names) == 1 else f"[{', '.join(names)}]", function.arguments.parts[0]
        elif names and function.kind == "member_expression" and _RUNS_OVER.search(node.callee):
            yield names[0], function.parts[0]


def _table_of(source: Node) -> Node | None:
    """The first literal table in an expression, or in the nearest earlier assignment to a name in it."""
    for node in source.walk():
        if node.kind in _TABLES:
            return node
        if node.kind == "identifier":
            earlier = (
                one for block in node.ancestors() for one in reversed(block.parts) if one.span[1] <= node.span[0]
            )
            for part in (part for statement in earlier for part in statement.parts):
                is_assignment = part.kind in ("assignment", "variable_declarator") and part.parts[0].text == node.text
                if is_assignment and (table := next((one for one in part.walk() if one.kind in _TABLES), None)):
                    return table
    return None


def _row_in(table: Node, clue: str) -> Node | None:
    """The one row whose values the failure's name and message repeat most fully."""

    def fit(row: Node) -> tuple[float, int]:
        values = [value for value in row.literals if value.strip()]
        found = [value for value in values if mentions(clue, value) or mentions(clue, value.replace("\\", ""))]
        return len(found) / (len(values) or 1), sum(map(len, found))

    best, *others = sorted(table.parts, key=fit, reverse=True) or [table]
    return best if fit(best)[1] and all(fit(other) < fit(best) for other in others) else None
