"""The code in a reply, as a patch. Other trainers take it out in many ways, and do not say how they did."""

import ast
import re
from collections.abc import Iterator

from rankwise.agent.syntax import fenced_blocks, split_reasoning
from rankwise.diffs import is_diff, lines_of, make_patch
from rankwise.records import Rollout, Task

NO_TASK = Task(id="", statement="")

_SUFFIXES = {
    **dict.fromkeys(["", "python", "python3"], "py"),
    "javascript": "js",
    "typescript": "ts",
    "golang": "go",
    "rust": "rs",
}
_MAX_BLOCKS = 3
_MAX_CUTS = 5
_MAX_BARE_CHARS = 100_000
_TAG = re.compile(r"</?(?:answer|code|solution)>")
_OPEN_FENCE = re.compile(r"(?<![`~])(?:```+|~~~+)(\w*)[ \t]*\r?\n")
_FENCE = re.compile("```|~~~")
_STARTS_PYTHON = re.compile(r"(?m)^(?:import \w|from \S+ import |(?:async )?def \w+\(|class \w+[(:]|@\w)")
_IS_BODY = re.compile(r"(?:[ \t]*\r?\n)*[ \t]+(?!def |class |import |from |@)\S")
_SIGNATURE = "def function():\n"


def patch_of(rollout: Rollout, task: Task) -> str:
    """Its own patch, or else the likeliest reading of its last reply. Empty if that holds no code."""
    return rollout.patch if rollout.patch.strip() else next(readings(rollout, task), "")


def readings(rollout: Rollout, task: Task) -> Iterator[str]:
    """The patches that its last reply may mean, likeliest first. Code replaces the task's target, or continues it."""
    for language, code in _pieces(rollout.turns[-1].text) if rollout.turns else ():
        if language in ("", "diff", "patch") and is_diff(code):
            yield code
            continue
        path = task.target or f"reply.{_SUFFIXES.get(language, language)}"
        start = task.repository.get(path, "")
        texts = [code, start.removesuffix("\n") + "\n" + code] if start else [code]
        for text in reversed(texts) if _IS_BODY.match(code) else texts:
            yield make_patch({path: start}, {path: text})


def _pieces(reply: str) -> Iterator[tuple[str, str]]:
    """Each piece of code, after the language that the reply names for it."""
    answer = _TAG.sub("\n", split_reasoning(reply)[1])
    blocks = (fenced_blocks(reply) or fenced_blocks(answer))[:_MAX_BLOCKS]
    pieces = {block.start(): ("".join(block["language"].lower().split()[:1]), block["code"]) for block in blocks}
    yield from pieces.values()
    if len(pieces) > 1:
        yield pieces[blocks[0].start()][0], "\n".join(pieces[place][1] for place in sorted(pieces))
    if pieces:
        return
    if fence := _OPEN_FENCE.search(answer):  # It is not closed on a line of its own. Or it closes one of the prompt.
        code = _FENCE.split(answer[fence.end() :])[0]
        if fence[1] or not _bare_python(answer[: fence.start()]):
            yield from [(fence[1].lower(), code)] if code.strip() else []
            return
    if code := answer if is_diff(answer) else _bare_python(_FENCE.split(answer)[0]):
        yield "", code


def _bare_python(text: str) -> str:
    """The Python at the start of a text or at its first definition, without the prose that follows it."""
    text = text[:_MAX_BARE_CHARS].lstrip("\r\n")
    is_indented = bool(_IS_BODY.match(text))
    code = _parsable(_SIGNATURE + text).removeprefix(_SIGNATURE) if is_indented else _parsable(text.lstrip())
    if not code and (first := _STARTS_PYTHON.search(text)):
        code = _parsable(text[first.start() :])
    return code if re.search(r"\w\(|\breturn\b", code) else ""  # A number or a word is Python too.


def _parsable(text: str) -> str:
    """Its lines before the first that is not Python. Parsing runs nothing."""
    lines = lines_of(text.rstrip() + "\n")
    for _ in range(_MAX_CUTS):
        try:
            tree = ast.parse(re.sub(r"\\[^\r\n]", "__", "".join(lines)))  # It would warn of unknown escapes.
        except SyntaxError as error:
            lines = lines[: min(error.lineno or 1, len(lines)) - 1]
        except (ValueError, RecursionError, MemoryError):
            break
        else:
            return "".join(lines).rstrip() + "\n" if tree.body else ""
    return ""
