"""What a commit's tests expect that nobody could guess: new names, and the wording of new messages."""

import re
from collections.abc import Iterator

from rankwise.diffs import hunks_of, make_patch
from rankwise.grading.static.trees import Node, Source
from rankwise.records import Files
from trainer.making.candidates import UnfitCandidateError

MAX_ITEMS = 12

_WORD = re.compile(r"\b[^\W\d]\w+")
_CLASSES = ("class_definition", "class_declaration")
_MAX_LENGTH = 300


def interface_of(start: Files, solved: Files, tests: Files) -> str:
    """A paragraph for the statement, or "". `tests` is what the test patch writes. Raises UnfitCandidateError."""
    changed = {path: text for path, text in solved.items() if start.get(path) != text}
    known = "\n".join(text for path, text in start.items() if path.endswith(_suffixes(changed)))
    tested = [node for _, node in _added(start, tests) if node.is_token and not node.is_prose]
    needed = {word for node in tested for word in _WORD.findall(node.text)} - set(_WORD.findall(known))
    texts = {_unescaped(text) for node in tested if (text := node.literal) and " " in text.strip()}
    is_code = {node.text for node in tested if node.is_name} | {node.literal for node in tested}

    items = [f"- A new file, `{path}`" for path in changed if path not in start and _stem(path) in _words(tested)]
    for path, node in sorted(_added(start, changed), key=lambda pair: not pair[1].is_name):  # A text may repeat a name.
        if node.is_name and node.text in needed & is_code and (named := _declaration(node)):
            items.append(f"- In `{path}`: {named}")
            needed.discard(node.text)
        elif (
            (literal := node.literal)
            and not node.is_prose
            and (literal in needed or any(_shares_words(literal, text, known) for text in texts))
        ):
            items.append(f"- The text `{' '.join(node.text.split())[:_MAX_LENGTH]}`")
    if len(items := list(dict.fromkeys(items))) > MAX_ITEMS:
        raise UnfitCandidateError(f"Its tests need too many new names and texts for a statement: {len(items)}.")
    return "\n".join(["The tests rely on these names and texts, which are new:", *items]) if items else ""


def _suffixes(files: Files) -> tuple[str, ...]:
    return tuple({"." + path.rpartition(".")[2] for path in files} - {".md", ".rst", ".txt"})


def _stem(path: str) -> str:
    return re.sub(r"(/__init__|/index)?\.\w+$", "", path).rpartition("/")[2]


def _words(tokens: list[Node]) -> set[str]:
    return {word for token in tokens for word in re.findall(r"[\w-]+", token.text)}


def _added(start: Files, changed: Files) -> Iterator[tuple[str, Node]]:
    for path, text in changed.items():
        source = Source(path, {1: text})
        for hunk in hunks_of(make_patch({path: start.get(path, "")}, {path: text})):
            yield from (
                (path, one) for one in source.overlapping(range(hunk.new_start, hunk.new_start + len(hunk.added)))
            )


def _declaration(name: Node) -> str:
    """The heading of the function or class that declares the name, or else the name alone. Never a line of a body."""
    holders = [one for one in name.ancestors() if one.function_name or one.kind in _CLASSES]
    owner = next((named.text for one in holders if one.kind in _CLASSES and (named := one.field("name"))), "")
    where = f", in the class `{owner}`" if owner and owner != name.text else ""
    if holders and (body := (holders[0].field("value") or holders[0]).field("body")):
        if body not in name.ancestors():
            heading = " ".join(holders[0].text.removesuffix(body.text).partition("#")[0].split()).rstrip(":")
            return f"`{heading[:_MAX_LENGTH]}`{where}"
        holder = name.parent
        if holders[0].function_name and not (holder and holder.kind in ("attribute", "member_expression", "pair")):
            return ""  # A local variable, whose name the tests use by chance.
    return f"`{name.text}`{where}"


def _unescaped(pattern: str) -> str:
    return pattern.strip("^$").replace("\\", "")


def _shares_words(message: str, expected: str, known: str) -> bool:
    """Whether a test expects a part of a new message, or all of it with its blanks filled in."""
    parts = [part.strip() for part in re.split(r"\$?\{[^}]*\}|%\w", message) if " " in part.strip()]
    return any(part in expected and part not in known for part in parts) or (
        expected in message and expected not in known
    )
