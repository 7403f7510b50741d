r"""Finds what a worked solution or a reply has put in \boxed{}."""

import re
from dataclasses import dataclass

_OPENING = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BARE = re.compile(r"-?\d+(?:\.\d+)?|[a-zA-Z](?![ a-zA-Z])")  # LaTeX needs no braces in \boxed 7.
_ONLY_A_LINK = re.compile(r"(?:\\(?:q?quad|text)|\\[()\[\],; ]|and|[\s$*{},;&]|[a-zA-Z](?:_\w)?\s*=)*+")


@dataclass(frozen=True)
class Box:
    start: int
    end: int
    content: str  # Empty when the box is never closed.


def boxes_in(text: str) -> list[Box]:
    """The boxes in their order. Of boxes inside each other, only the innermost is given."""
    openings = list(_OPENING.finditer(text))
    limits = [opening.start() for opening in openings[1:]] + [len(text)]
    boxes = [_box(text, opening, limit) for opening, limit in zip(openings, limits, strict=False)]
    return [box for box in boxes[:-1] if box.content] + boxes[-1:]


def is_link(gap: str) -> bool:
    """Whether the text between two boxes only joins them into a list, as ", " and " and y = " do."""
    return bool(_ONLY_A_LINK.fullmatch(gap))


def _box(text: str, opening: re.Match[str], limit: int) -> Box:
    if bare := _BARE.match(text, opening.end()):
        return Box(opening.start(), bare.end(), bare[0])
    depth = 0
    for brace in _BRACE.finditer(text, opening.end(), limit) if text.startswith("{", opening.end()) else ():
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return Box(opening.start(), brace.end(), text[opening.end() + 1 : brace.start()].strip())
    return Box(opening.start(), limit, "")
