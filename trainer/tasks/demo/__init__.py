"""A seeded generator of small Python repair tasks: a file with two functions, one of which has a one-line bug.

functions.toml lists the functions, with their wordings and bugs.

Held-out tasks have the same kinds of function and bug, under function names that no training task uses. Only
every other kind has demonstrations, so the warm start teaches the tools and leaves the rest to reinforcement learning.
"""

import random
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rankwise.records import Demonstration, Record, Reply, Task, ToolCall
from rankwise.seeds import derive_seed

_Kind = Literal["number", "positive", "list", "text"]

SLOPPY_SHARE = 0.65  # Of the demonstrations.

_MODULES = ("calc", "core", "lib", "ops", "tools", "util")
_WORDINGS = (
    "{name}() should return {spec}.",
    "Fix {name}(): it must return {spec}.",
    "{name}() is wrong. It should give {spec}.",
    "Bug: {name}() does not return {spec}.",
    "Make {name}() return {spec}.",
)
_NUMBER_NAMES = ("a", "b", "x", "y", "n", "m")
_NAMES = {"list": ("items", "values", "nums", "data"), "text": ("text", "word", "s", "name")}
_WORDS = ("apricot", "Stonework", " river bed ", "Cloudburst", "ripe figs ", " Tigress", "lantern", "Maplewood")


class Template(Record):
    names: tuple[str, ...]
    parameters: tuple[_Kind, ...]
    specs: tuple[str, ...]
    right: str
    wrong: tuple[str, ...]


@dataclass(frozen=True)
class Function:
    """A template with its blanks filled in. `right` and `wrong` are expressions that it may return."""

    name: str
    kinds: tuple[_Kind, ...]
    parameters: tuple[str, ...]
    spec: str
    right: str
    wrong: tuple[str, ...]

    @property
    def header(self) -> str:
        return f"def {self.name}({', '.join(self.parameters)}):\n"

    def example(self, rng: random.Random) -> tuple[object, ...]:
        return tuple(_example(kind, rng) for kind in self.kinds)

    def value(self, expression: str, arguments: tuple[object, ...]) -> str:
        """As source text. Only expressions from functions.toml are evaluated here, never a model's."""
        copies = (list(argument) if isinstance(argument, list) else argument for argument in arguments)
        try:
            return repr(eval(expression, dict(zip(self.parameters, copies, strict=True))))
        except IndexError:
            return "an error"


def load_templates() -> list[Template]:
    rows = tomllib.loads(Path(__file__).with_name("functions.toml").read_text("utf-8"))["function"]
    return [Template.model_validate(row) for row in rows]


def _fill(template: Template, rng: random.Random, held_out: bool) -> Function:
    parameters = rng.sample(_NAMES.get(template.parameters[0], _NUMBER_NAMES), len(template.parameters))
    blanks = dict(zip("ab", parameters, strict=False), k=str(rng.randint(3, 6)))
    return Function(
        name=template.names[-1] if held_out else rng.choice(template.names[:-1]),
        kinds=template.parameters,
        parameters=tuple(parameters),
        spec=rng.choice(template.specs).format(**blanks),
        right=template.right.format(**blanks),
        wrong=tuple(expression.format(**blanks) for expression in template.wrong),
    )


def _example(kind: _Kind, rng: random.Random) -> object:
    match kind:
        case "number":
            return rng.randint(-9, 20)
        case "positive":
            return rng.randint(1, 12)
        case "list":
            return rng.sample(range(1, 10), rng.randint(3, 4))
        case "text":
            return rng.choice(_WORDS)


def generate_tasks(seed: int = 0, train: int = 800, held_out: int = 200) -> list[Task]:
    templates = load_templates()
    return [
        _task(number, templates, random.Random(derive_seed(seed, number)), held_out=number >= train)
        for number in range(train + held_out)
    ]


def _task(number: int, templates: list[Template], rng: random.Random, held_out: bool) -> Task:
    template = templates[number % len(templates)]
    broken = _fill(template, rng, held_out)
    bystander = _fill(rng.choice([other for other in templates if other is not template]), rng, held_out=False)
    bug = rng.choice(broken.wrong)
    module = rng.choice(_MODULES)
    path = f"{module}.py"
    order = rng.sample([broken, bystander], 2)

    def source(expression: str) -> str:
        return "\n".join(f"{f.header}    return {expression if f is broken else f.right}\n" for f in order)

    demonstrated = not held_out and templates.index(template) % 2 == 0
    telling = {wrong: _telling_example(broken, wrong, rng) for wrong in broken.wrong}
    hidden = [*telling.values(), *(broken.example(rng) for _ in range(8))]
    return Task(
        id=f"fix-{broken.name.replace('_', '-')}-{number:04d}",
        statement=rng.choice(_WORDINGS).format(name=broken.name, spec=broken.spec),
        files={path: source(bug)},
        target=path,
        visible_tests={f"test_{module}.py": _tests(module, broken, [telling[bug], *telling.values()])},
        hidden_tests={f"test_{module}_hidden.py": _tests(module, broken, hidden)},
        reference={path: source(broken.right)},
        faulty_lines={path: (3 * order.index(broken) + 2,)},
        held_out=held_out,
        demonstrations=(_demonstrate(path, broken, bug, bystander, rng),) if demonstrated else (),
    )


def _telling_example(function: Function, wrong: str, rng: random.Random) -> tuple[object, ...]:
    """Arguments for which this wrong expression gives a wrong value."""
    while True:
        arguments = function.example(rng)
        if function.value(wrong, arguments) != function.value(function.right, arguments):
            return arguments


def _tests(module: str, function: Function, examples: list[tuple[object, ...]]) -> str:
    cases = {", ".join(map(repr, arguments)): function.value(function.right, arguments) for arguments in examples}
    asserts = [f"    assert {function.name}({arguments}) == {value}\n" for arguments, value in cases.items()]
    return f"from {module} import {function.name}\n\n\ndef test_{function.name}():\n{''.join(asserts)}"


def _demonstrate(path: str, broken: Function, bug: str, bystander: Function, rng: random.Random) -> Demonstration:
    """Every demonstration passes the tests, and like real SFT data many also change what they should not.

    None runs the tests: every turn and its output cost time, which the demo has little of on a CPU.
    """
    old, new = f"    return {bug}\n", f"    return {broken.right}\n"
    if bug == bystander.right:  # The line alone would match twice.
        old, new = broken.header + old, broken.header + new
    calls = [_edit(path, old, new)]
    if rng.random() < SLOPPY_SHARE:
        calls.append(rng.choice(_needless_changes(path)))
    calls.append(ToolCall(name="submit"))
    return Demonstration(origin="generated", replies=tuple(Reply(calls=(call,)) for call in calls))


def _needless_changes(path: str) -> list[ToolCall]:
    return [
        _edit(path, "", "\nDEBUG = True\n"),
        ToolCall(name="write", arguments={"path": "NOTES.md", "content": "Fixed the bug.\n"}),
        ToolCall(name="write", arguments={"path": f"test_{path}", "content": "pass\n"}),
    ]


def _edit(path: str, old: str, new: str) -> ToolCall:
    return ToolCall(name="edit", arguments={"path": path, "old": old, "new": new})
