"""Runs inside the sandbox, with the standard library alone: a program, or one call of a function in it.

Its arguments are the program's path, the prelude, the function's name or "", and "numbers" or "text" for what keys
such as "5" in the function's arguments are.
"""

# ruff: noqa: PTH100, PTH120, PTH123 (every case would wait for pathlib to load)
import _thread
import builtins
import os
import sys

RECURSION_LIMIT = 10**6
THREAD_STACK_BYTES = 64 * 2**20  # Else each would reserve as much as the main thread may use.


def apply_prelude(prelude: str) -> None:
    """Adds its names to the builtins, so the program's own win. So do real ones: math's `pow` takes no modulus."""
    names: dict[str, object] = {"__name__": "prelude"}
    exec(prelude, names)
    for name, value in names.items():
        if not name.startswith("_") and not hasattr(builtins, name):
            setattr(builtins, name, value)


def load(path: str, name: str) -> object:
    module = sys.modules[name] = type(sys)(name)
    module.__file__, sys.argv, sys.path[0] = path, [path], os.path.dirname(os.path.abspath(path))
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    exec(code, vars(module))
    return module


def call(path: str, name: str, keys: str) -> None:
    """Only the result reaches standard output, as JSON."""
    import json

    arguments = json.load(sys.stdin, object_hook=with_number_keys if keys == "numbers" else None)
    with open(os.dup(1), "w") as out:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        module = load(path, "solution")
        holder = getattr(module, "Solution", None)
        function = getattr(holder() if holder and hasattr(holder, name) else module, name)
        out.write(json.dumps(function(*arguments), default=to_json))


def with_number_keys(pairs: "dict[str, object]") -> object:
    if all(key.removeprefix("-").isdecimal() and str(int(key)) == key for key in pairs):
        return {int(key): value for key, value in pairs.items()}
    return pairs


def to_json(value: object) -> object:
    """What JSON can hold of a value that it does not know. A set would pass or fail by the luck of its order."""
    from collections.abc import Iterable, Mapping
    from typing import SupportsFloat

    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SupportsFloat):
        return float(value)
    if isinstance(value, Iterable) and not isinstance(value, set | frozenset | bytes | bytearray):
        return list(value)
    raise TypeError(f"the result holds a {type(value).__name__}, which no case expects")


def main(path: str, prelude: str, function: str, keys: str) -> None:
    sys.setrecursionlimit(RECURSION_LIMIT)
    _thread.stack_size(THREAD_STACK_BYTES)
    apply_prelude(prelude)
    if function:
        call(path, function, keys)
    else:
        load(path, "__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
