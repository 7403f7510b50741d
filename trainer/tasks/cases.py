"""Inputs with their outputs, in each of the ways in which published sets write them."""

import base64
import json
import pickle
import pickletools
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rankwise.records import IoCase
from trainer.files import RowError, limits
from trainer.files.rows import unwrapped

_SIDES = (("inputs", "outputs"), ("input", "output"), ("stdin", "stdout"), ("input", "expected_output"))
_PACKED = re.compile(r"e[AFJN][A-Za-z0-9+/]{20,}={0,2}\s*")  # zlib's header, in base64.
_FREELY_UNPACKED_BYTES = 32 * limits.MIB  # The largest cases of a contest are often one value over and over.
_SEQUENCE = re.compile(r"\b(?:list|tuple|sequence)\b", re.IGNORECASE)
_LIST_MAKER = re.compile(r"(\[.*\]|(sorted|list)\(.*\))\s*")


def decoded(tests: Any) -> Any:
    """Tests may be JSON in text, even twice over, or packed. Other text stays as it is."""
    if isinstance(tests, str) and tests.startswith('"') and tests.endswith('"') and "\n" not in tests:
        try:
            tests = json.loads(tests)
        except ValueError:
            return tests
    if isinstance(tests, str) and _PACKED.fullmatch(tests):
        tests = _unpacked(tests)
    return unwrapped(tests)


def are_pairs(tests: Any) -> bool:
    first = tests[0] if isinstance(tests, list) and tests else tests
    return isinstance(first, Mapping) and any(given in first and wanted in first for given, wanted in _SIDES)


def paired_cases(tests: Any, function: str = "", context: str = "") -> tuple[list[IoCase], str]:
    """The cases, and the function that they call, from an object of two lists or from a list of objects.

    `function` is the name that the row gives outside its tests. `context` is text that may show its definition.
    """
    inputs, outputs = _sides(tests)
    parts = tests if isinstance(tests, list) else [tests]
    kinds = {str(part.get("testtype") or part.get("type")) for part in parts}
    function = next(filter(None, map(function_name, parts)), function)
    if kinds & {"functional", "function_call"} and not function:
        raise RowError('its cases call a function, and nothing names it. Add "func_name" to "metadata".')
    if not function or kinds == {"stdin"}:
        return [IoCase(input=_stream(a), output=_stream(b)) for a, b in zip(inputs, outputs, strict=True)], ""
    if all(isinstance(given, str) for given in inputs):  # LiveCodeBench's way: an argument on each line, as JSON.
        inputs = [[_json(line) for line in given.split("\n") if line.strip()] for given in inputs]
        outputs = [_json(wanted) if isinstance(wanted, str) else wanted for wanted in outputs]
    elif _are_wrapped(outputs, function, context):
        outputs = [wanted[0] for wanted in outputs]
    arguments = [given if isinstance(given, list) else [given] for given in inputs]
    cases = [IoCase(input=json.dumps(a), output=json.dumps(b)) for a, b in zip(arguments, outputs, strict=True)]
    return cases, function


def function_name(holder: Any) -> str:
    """The function's name as APPS or LiveCodeBench gives it, in an object or in that object's "metadata"."""
    if not isinstance(holder := unwrapped(holder), Mapping):
        return ""
    return str(holder.get("fn_name") or holder.get("func_name") or function_name(holder.get("metadata")))


def with_examples(examples: Iterable[IoCase], cases: Iterable[IoCase]) -> list[IoCase]:
    """The examples first, and visible. A case that repeats another is dropped."""
    unique: dict[tuple[str, str], IoCase] = {}
    for case in (*(example.model_copy(update={"visible": True}) for example in examples), *cases):
        unique.setdefault((case.input, case.output), case)
    return list(unique.values())


def _sides(tests: Any) -> tuple[list[Any], list[Any]]:
    if tests == []:
        return [], []
    if not are_pairs(tests):
        raise RowError('its tests must be the lists "inputs" and "outputs", or a list of {"input", "output"}.')
    first = tests[0] if isinstance(tests, list) else tests
    given, wanted = next(side for side in _SIDES if all(key in first for key in side))
    if isinstance(tests, list):
        return [test[given] for test in tests], [test[wanted] for test in tests]
    inputs, outputs = (side if isinstance(side, list) else [side] for side in (tests[given], tests[wanted]))
    if len(inputs) != len(outputs):
        raise RowError(f"it has {len(inputs)} inputs and {len(outputs)} outputs.")
    return inputs, outputs


def _are_wrapped(results: Sequence[Any], function: str, context: str) -> bool:
    """APPS puts every result of many tasks in a list of one. The function may also return such lists itself."""
    if not all(isinstance(result, list) and len(result) == 1 for result in results):
        return False
    return max(map(_depth, results), default=0) > _least_depth(function, context)


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _least_depth(function: str, context: str) -> int:
    """How deeply the lists that a function returns are nested, as far as its annotation or its returns show."""
    name = re.escape(function)
    if annotation := re.search(rf"def {name}\([^)]*\)\s*->([^:\n]*)", context):
        return len(_SEQUENCE.findall(annotation[1].partition(",")[0]))
    bodies = re.findall(rf"^( *)def {name}\((.*(?:\n(?:\1[ \t].*)?)*)", context, re.MULTILINE)
    returned = [value for _, body in bodies for value in re.findall(r"\breturn\b *(.*)", body)]
    return int(bool(returned) and all(map(_LIST_MAKER.fullmatch, returned)))


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise RowError(f"a case's arguments and its result must be JSON, and {text[:60]!r} is not.") from None


def _stream(value: Any) -> str:
    if value is None:
        raise RowError("a case has no input or no output. Give it both, even if one is empty text.")
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)


def _unpacked(tests: str) -> str:
    """LiveCodeBench packs JSON in a pickle, zlib and base64. The text is lifted out of the pickle, which never runs."""
    room = min(limits.MAX_ROW_CHARS, max(_FREELY_UNPACKED_BYTES, limits.room_to_hold(len(tests))))
    try:
        if len(data := zlib.decompressobj().decompress(base64.b64decode(tests), room)) == room:
            raise RowError(f"its packed tests unpack to more than {room // limits.MIB} MiB. Write them out as JSON.")
        if data.startswith(pickle.PROTO):
            text = next(value for _, value, _ in pickletools.genops(data) if isinstance(value, str))
        else:
            text = data.decode()
    except (ValueError, zlib.error, StopIteration):
        return tests
    if limits.weight(text) > (room := 8 * room):
        raise RowError(f"its packed tests would take more than {room // limits.MIB:,} MiB of memory. Keep fewer.")
    return text
