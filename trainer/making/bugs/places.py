"""Where in a file a fault may go, and which function that is."""

import re
from collections.abc import Iterator

from rankwise.grading.static.trees import CALLS, COMMENTS, FUNCTIONS, LAMBDAS, Node

ASSIGNMENTS = {"assignment", "assignment_expression"}

_SCOPES = FUNCTIONS | LAMBDAS | {"generator_function"}
_CLASSES = {"class_definition", "class_declaration", "abstract_class_declaration", "class"}
# Types, imports, and the wording of errors.
_NOT_LOGIC = {
    *("type", "type_annotation", "type_arguments", "type_parameters", "type_parameter", "type_alias_statement"),
    *("type_alias_declaration", "interface_declaration", "ambient_declaration", "function_signature", "literal_type"),
    *("import_statement", "import_from_statement", "decorator", "raise_statement", "throw_statement"),
    *("assert_statement", "ERROR"),
}
_LOGGING = re.compile(
    r"(?i)(^|\.)_*(log|logger|logging|console|warnings)\.\w+$|^_*(print|debug|warn|deprecate|log)\(?$"
    r"|(^|\.)(cast|TypeVar|require)$"
)
_ABOUT_THE_PACKAGE = re.compile(r"(?i)(^|\.)(_*version(_info|_tuple)?_*|__all__|__slots__)$")
_ABOUT_THE_PLATFORM = re.compile(r"TYPE_CHECKING|__main__|\bsys\.(version|platform)|\btypeof (module|define|exports)\b")


def logic_in(root: Node) -> Iterator[Node]:
    """Every node but prose, types, logging, the package's version, and tests of the platform."""
    pending = [root]
    while pending:
        if not _is_off_limits(node := pending.pop()):
            yield node
            if not node.is_token:
                pending += reversed(node.children)


def scope_of(node: Node) -> Node | None:
    """The innermost function around it, named or not."""
    return next((outer for outer in node.ancestors() if outer.kind in _SCOPES), None)


def function_around(node: Node) -> str:
    """Such as "Parser.read". It is empty outside every named function."""
    outer = [one for one in node.ancestors() if one.kind in _SCOPES | _CLASSES and _name_of(one)]
    is_in_function = any(one.kind in _SCOPES for one in outer)
    return ".".join(map(_name_of, reversed(outer))) if is_in_function else ""


def statement_of(node: Node) -> Node:
    kinds = ("_statement", "_declaration", "_definition", "_clause")
    return next((one for one in (node, *node.ancestors()) if one.kind.endswith(kinds)), node)


def _name_of(definition: Node) -> str:
    """A JavaScript function without a name goes by that of the variable or property that holds it."""
    name, holder = definition.field("name"), definition.parent
    if not name and holder and holder.kind in ("variable_declarator", "assignment_expression", "pair"):
        name = holder.parts[0]
    return name.text.replace(".prototype.", ".") if name else ""


def _is_off_limits(node: Node) -> bool:
    if node.kind in _NOT_LOGIC or node.kind in COMMENTS or node.is_prose:
        return True
    if node.kind == "expression_statement":
        return any(map(_is_off_limits, node.parts))
    if node.kind in CALLS:
        return bool(_LOGGING.search(node.callee))
    if node.kind in ASSIGNMENTS | {"variable_declarator"}:
        return not scope_of(node) and bool(_ABOUT_THE_PACKAGE.search(node.parts[0].text))
    condition = node.field("condition") if node.kind == "if_statement" else None
    return bool(condition and _ABOUT_THE_PLATFORM.search(condition.text))
