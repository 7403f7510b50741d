"""Records the calls that tests make into a repository's code, each as Python source on a line of JSON.

Only outermost calls count: a right fix may change what the helpers behind them do. A method call comes with the
statements that made and changed its object.
"""

import inspect
import json
import os
import re
import sys
from contextlib import suppress
from opcode import opname
from types import FrameType
from typing import Any

from .source import NoSourceError, SourceWriter

_MAX_CALLS, _MAX_FRAMES, _MAX_STEPS = 400, 300_000, 12
_NOT_CALLED_BY_NAME = re.compile(
    r"<.*|__(post_init|new|del|[gs]etattr|getattribute|hash|init_subclass|next|enter|exit)__"
)


def start(settings_path: str) -> None:
    """Each changed module calls this as it is imported."""
    if not isinstance(getattr(sys.gettrace(), "__self__", None), Recorder):
        with open(settings_path) as file:  # noqa: PTH123
            sys.settrace(Recorder(**json.load(file)).on_call)


class Recorder:
    def __init__(self, output: str, tests: "list[str]", changed: "list[str]", attributes: "list[str]") -> None:
        """`attributes` are those that the tests read, and paths are from the repository's root."""
        self._root = os.path.abspath(f"{__file__}/../..") + "/"  # noqa: PTH100
        self._output, self._tests, self._changed, self._attributes = output, set(tests), set(changed), set(attributes)
        self._calls = self._frames = 0
        self._outermost: FrameType | None = None
        self._reached: set[str] = set()  # The changed files' functions that ran under the outermost call.
        self._objects: dict[int, object] = {}  # Kept alive, so that no id is used twice.
        self._names: dict[int, str] = {}
        self._history: list[tuple[set[str], str, set[str]]] = []  # Statements, with their variables and imports.

    def on_call(self, frame: FrameType, event: str, _: object) -> Any:
        self._frames += 1
        if self._frames > _MAX_FRAMES or self._calls > _MAX_CALLS:
            sys.settrace(lambda *_: None)
        if not (path := self._path_of(frame)) or path in self._tests:
            return None
        if path in self._changed:
            self._reached.add(f"{path}:{frame.f_code.co_name}")
        if self._outermost or frame.f_code.co_flags & inspect.CO_NESTED:  # A decorator's wrapper is looked through.
            return None
        is_resumed, self._outermost, frame.f_trace_lines = frame.f_trace is not None, frame, False
        self._reached = {f"{path}:{frame.f_code.co_name}"} if path in self._changed else set()
        call = None
        if not is_resumed and self._is_called_by_test(frame):
            with suppress(Exception):  # The tests go on, whatever cannot be recorded.
                call = self._describe(frame)

        def on_event(frame: FrameType, event: str, result: object) -> Any:
            if event == "return":
                if call and opname[frame.f_code.co_code[frame.f_lasti]].startswith(("RETURN", "YIELD")):
                    with suppress(Exception):
                        self._finish(call, result)
                self._outermost = None
            return on_event

        return on_event

    def _path_of(self, frame: FrameType) -> str:
        if (name := frame.f_code.co_filename) in self._tests:  # The quick path compiles tests under relative paths.
            return name
        return name[len(self._root) :] if name.startswith(self._root) and "site-packages" not in name else ""

    def _is_called_by_test(self, frame: FrameType) -> bool:
        caller = frame.f_back
        while caller and self._path_of(caller) not in self._tests:
            if self._path_of(caller) and not caller.f_code.co_flags & inspect.CO_NESTED:
                return False
            caller = caller.f_back
        return caller is not None and not _NOT_CALLED_BY_NAME.fullmatch(frame.f_code.co_name)

    def _describe(self, frame: FrameType) -> "dict[str, Any]":
        """Describes a call at its start, while its arguments are as they were passed."""
        code, values, writer = frame.f_code, dict(frame.f_locals), SourceWriter(self._names)
        name, first = code.co_name, code.co_varnames[0] if code.co_argcount else ""
        owner = values[first] if first in ("self", "cls") else None
        if owner is None:
            holders = [one for one in frame.f_globals.values() if isinstance(one, type) and name in vars(one)]
            function = frame.f_globals.get(name) or getattr(holders[0], name)
            callee = name if name in frame.f_globals else f"{writer.name(holders[0])}.{name}"
            if callee == name:
                writer.imports.add(f"from {frame.f_globals['__name__']} import {name}")
        elif name == "__init__":
            function, callee = type(owner), writer.name(type(owner))
        else:
            receiver = writer.name(owner) if isinstance(owner, type) else self._variable_of(owner)
            callee = f"{receiver}.{name}"
            is_property = not isinstance(owner, type) and not callable(getattr(type(owner), name))
            function = None if is_property else getattr(owner, name)
        call = {"owner": owner, "name": name, "function": function, "writer": writer, "values": values}
        if function is None:  # A property is read, or else set.
            return call | {"source": " = ".join([callee, *map(writer.write, list(values.values())[1:2])]), "first": ""}
        try:
            arguments = _arguments(inspect.signature(function), values, writer)
        except NoSourceError:
            self._names.pop(id(owner), None)  # Its state can no longer be made again.
            raise
        source = f"{callee}({', '.join(arguments)})"
        if code.co_flags & inspect.CO_COROUTINE:
            writer.imports.add("import asyncio")
            source = f"asyncio.run({source})"
        return call | {"source": source, "first": "".join(arguments[:1])}

    def _variable_of(self, owner: object) -> str:
        """An object that no recorded call made is made from its fields, or from nothing if it has none."""
        if id(owner) not in self._names:
            writer = SourceWriter(self._names)
            is_bare = type(owner).__init__ is object.__init__ and not getattr(owner, "__dict__", True)
            self._remember(f"{writer.name(type(owner))}()" if is_bare else writer.write(owner), writer, owner)
        return self._names[id(owner)]

    def _remember(self, statement: str, writer: SourceWriter, made: object = None) -> None:
        if made is not None:
            self._objects[id(made)] = made
            self._names[id(made)] = f"{type(made).__name__.lower()}_{len(self._objects)}"
            statement = f"{self._names[id(made)]} = {statement}"
        self._history.append((self._variables_in(statement), statement, writer.imports))

    def _variables_in(self, source: str) -> "set[str]":
        return set(re.findall(r"\w+_\d+", source)) & set(self._names.values())

    def _finish(self, call: "dict[str, Any]", result: object) -> None:
        source, writer, owner = call["source"], call["writer"], call["owner"]
        made = owner if call["name"] == "__init__" else result
        is_new = id(made) not in self._names and self._is_own(made)
        if not is_new and (result is not None or owner is None):
            self._write(call, *_observation(call, result))
        if is_new or self._variables_in(source):
            self._remember(source, writer, made if is_new else None)
        for one in (made, owner) if made is not owner else (made,):
            if name := self._names.get(id(one)):
                for attribute in sorted(self._attributes & set(getattr(one, "__dict__", ()))):
                    self._write(call, [], f"{name}.{attribute}")

    def _is_own(self, value: object) -> bool:
        """Whether it is an object of one of the repository's classes, which only its calls can make again."""
        file = getattr(sys.modules.get(type(value).__module__), "__file__", None) or ""
        try:
            return file.startswith(self._root) and not SourceWriter({}).write(value)
        except (NoSourceError, AttributeError):
            return True

    def _write(self, call: "dict[str, Any]", steps: "list[str]", expression: str) -> None:
        variables, imports = self._variables_in(" ".join([*steps, expression])), set(call["writer"].imports)
        for used, statement, needed in reversed(self._history):
            if used & variables:
                variables, imports, steps = variables | used, imports | needed, [statement, *steps]
        if len(steps) > _MAX_STEPS:
            return
        parameters = inspect.signature(call["function"]).parameters.values() if call["function"] else ()
        record = {
            "imports": sorted(imports),
            "steps": steps,
            "expression": expression,
            "function": type(call["owner"]).__name__ if call["name"] == "__init__" else call["name"],
            "parameters": [one.name for one in parameters],
            "switches": {one.name: one.default for one in parameters if isinstance(one.default, bool)},
            "documentation": (inspect.getdoc(call["function"]) or "")[:2000] if call["function"] else "",
            "reached": sorted(self._reached),
            "folders": [folder[len(self._root) :] for folder in sys.path if f"{folder}/".startswith(self._root)],
        }
        self._calls += 1
        with open(self._root + self._output, "a") as file:  # noqa: PTH123
            file.write(json.dumps(record) + "\n")


def _arguments(signature: inspect.Signature, values: "dict[str, Any]", writer: SourceWriter) -> "list[str]":
    """By position as far as that goes, since a patch may rename parameters. Defaults are left to the patch."""
    arguments: list[str] = []
    by_name = False
    for name, parameter in signature.parameters.items():
        value = values[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            arguments += map(writer.write, value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            arguments += [f"{key}={writer.write(item)}" for key, item in value.items()]
        elif value is parameter.default:
            by_name = True
        elif by_name or parameter.kind is parameter.KEYWORD_ONLY or isinstance(parameter.default, bool):
            arguments.append(f"{name}={writer.write(value)}")
            by_name = True
        else:
            arguments.append(writer.write(value))
    return arguments


def _observation(call: "dict[str, Any]", result: object) -> "tuple[list[str], str]":
    """The steps and the expression that show what a call did. It may have changed its first argument in place."""
    source, first = call["source"], call["first"]
    if result is None and first.startswith(("[", "{")):
        name = next(iter(inspect.signature(call["function"]).parameters))
        if SourceWriter({}).write(call["values"][name]) != first:
            return [f"{name} = {first}", source.replace(first, name, 1)], name
    return [], source
