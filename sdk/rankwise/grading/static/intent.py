"""The reasons that excuse a hunk which no test needs."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from rankwise.grading.static.changes import Edit
from rankwise.grading.static.habits import ASKS_FOR_OUTPUT, is_log, is_output
from rankwise.grading.static.trees import mentions

_PIECE = re.compile(r"\w+|\S")  # Finer than a token, so that a change inside a formatted string shows.
_LOCK_FILE = re.compile(r"[.-]lock(\.\w+)?$|go\.sum$")
_VERSION = re.compile(r"(?i)\W*version\W*[=:]")
_KEYWORDS = {*keyword.kwlist, "use", "fn", "func", "function", "const", "let", "var", "static", "pub"}


def has_a_reason(edit: Edit, fix: Sequence[Edit], statement: str) -> bool:
    """`fix` is the hunks that are needed. A function that the statement names may be mended, but not rebuilt."""
    is_modest = edit.lost.total() <= 6 + 2 * sum(one.lost.total() for one in fix)
    is_mended = _is_named(edit, statement) and is_modest and all(one.function != edit.function for one in fix)
    is_guard = not edit.old_code and "if" in edit.new_code[:2] and "raise" in edit.new_code and edit.hunk.size <= 3
    is_release = bool(_LOCK_FILE.search(edit.change.path)) or all(map(_VERSION.match, edit.hunk.added or [""]))
    is_related = repeats_a_change(edit, fix) or supports(edit, fix)
    return is_mended or is_guard or is_release or is_related or _is_asked_for(edit, statement)


def _is_named(edit: Edit, statement: str) -> bool:
    """Whether the statement names the hunk's function, or has all the words of a name such as `column_span`."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]{2,}", edit.function)]
    has_words = len(words) > 1 and all(re.search(rf"(?i)\b{word}", statement) for word in words)
    return bool(edit.function) and (mentions(statement, edit.function) or has_words)


def repeats_a_change(edit: Edit, others: Iterable[Edit]) -> bool:
    """Whether a hunk makes the same change as another does, as when one fault was copied to two places."""
    own = _signature(edit)
    signatures = (_signature(one) for one in others if one is not edit)
    return any(_are_alike(own, theirs) or _are_alike(_additions(own), _additions(theirs), 3) for theirs in signatures)


def _is_asked_for(edit: Edit, statement: str) -> bool:
    """Whether a hunk adds output that the statement wants, or a new name or literal that the statement has."""
    if ASKS_FOR_OUTPUT.search(statement) and edit.introduced(lambda node: is_output(node) or is_log(node)):
        return True
    values = (node.literal or node.text for node in edit.added if node.is_name or (node.literal and not node.is_prose))
    new = {value for value in values if len(value) > 1 and not mentions(edit.change.old.text, value)}
    return any(
        mentions(statement, value) and (not value.isalpha() or not value.islower() or f'"{value}"' in edit.gained)
        for value in new
    )


def supports(edit: Edit, others: Sequence[Edit]) -> bool:
    """Whether a hunk defines or imports a name that another uses, or removes one that another stopped using."""
    change = edit.change
    is_declaration = not edit.function or edit.function not in change.old.words or not edit.old_code
    if edit.new_code and (new := _names(edit.gained) - change.old.words):
        return is_declaration and any(not new.isdisjoint(one.gained) for one in others if one is not edit)
    gone = _names(edit.lost) - change.new.words
    shrinks = len(edit.new_code) < len(edit.old_code)
    return shrinks and any(not gone.isdisjoint(one.lost) for one in others if one is not edit)


def _signature(edit: Edit) -> set[str]:
    """What a hunk adds and removes, without the names that stood there already."""
    old, new = (Counter(_PIECE.findall(" ".join(code))) for code in (edit.old_code, edit.new_code))
    kept = _names(old.keys() & new.keys())
    return {f"{sign}{piece}" for sign, pieces in (("+", new - old), ("-", old - new)) for piece in pieces.keys() - kept}


def _additions(signature: set[str]) -> set[str]:
    return {token for token in signature if token.startswith("+")}


def _are_alike(first: set[str], second: set[str], least: int = 1) -> bool:
    shared = len(first & second)
    return shared >= least and 3 * shared >= 2 * len(first | second)


def _names(tokens: Iterable[str]) -> set[str]:
    words = (token.strip('"').rpartition("/")[2] if token.startswith('"') else token for token in tokens)
    return {word for word in words if word.isidentifier() and word not in _KEYWORDS}
