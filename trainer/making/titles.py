"""A JavaScript test's name is the titles of the suites around it and then its own, any of which may be computed."""

import re

from rankwise.grading.static.trees import Node

_TEST_CALL = re.compile(r"(\w+\.)?(it|test|specify)\b")
_SUITE_CALL = re.compile(r"(\w+\.)?(describe|context|suite|it|test)\b")
_PLACEHOLDER = re.compile(r"\$\{[^}]*\}|%[a-z#]|\$[\w.]+|\\.")


def titles_of(node: Node) -> list[Node]:
    """The outermost first. There are none unless the node is a call that defines a test."""
    if not _TEST_CALL.match(node.callee):
        return []
    calls = [one for one in (node, *node.ancestors()) if _SUITE_CALL.match(one.callee)]
    titles = {call: call.arguments.parts[0] for call in calls if call.arguments and len(call.arguments.parts) > 1}
    return list(reversed(titles.values())) if node in titles else []


def pattern_for(titles: list[Node]) -> str:
    """To search for in a `plain_name`."""
    return re.sub(r"(\.\*)+", ".*", r"(?<!\S)" + ".*".join(map(_pattern, titles)) + r"(?!\S)")


def specificity(pattern: str) -> int:
    """Of several patterns that fit a name, the most specific is that of its test."""
    return len(pattern.replace(".*", ""))


def plain_name(test: str) -> str:
    """Without the marks that some runners put between titles."""
    return " ".join(re.sub(" [>›] ", " ", test).split())


def fixed_titles(titles: list[Node]) -> list[str]:
    return [title.literal for title in titles if title.literal and not _PLACEHOLDER.search(title.literal)]


def _pattern(title: Node) -> str:
    pieces = (piece for text in title.literals for piece in _PLACEHOLDER.split(text))
    pattern = ".*".join(re.escape(" ".join(piece.split())) for piece in pieces)
    return pattern if title.literal is not None else f".*{pattern}.*"
