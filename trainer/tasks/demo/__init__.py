"""A seeded generator of small Python repair tasks: a file with two functions, one of which has a one-line bug.

Held-out tasks have the same kinds of function and bug, under function names that no training task uses. Only
every other kind has demonstrations, so the warm start teaches the tools and leaves the rest to reinforcement learning.
"""

import random

from rankwise.records import Task
from rankwise.seeds import derive_seed
from trainer.tasks.demo.demonstrations import demonstrate
from trainer.tasks.demo.functions import Function, Template, fill, load_templates

_MODULES = ("calc", "core", "lib", "ops", "tools", "util")
_WORDINGS = (
    "{name}() should return {spec}.",
    "Fix {name}(): it must return {spec}.",
    "{name}() is wrong. It should give {spec}.",
    "Bug: {name}() does not return {spec}.",
    "Make {name}() return {spec}.",
)


def generate_tasks(seed: int = 0, train: int = 800, held_out: int = 200) -> list[Task]:
    templates = load_templates()
    return [
        _task(number, templates, random.Random(derive_seed(seed, number)), held_out=number >= train)
        for number in range(train + held_out)
    ]


def _task(number: int, templates: list[Template], rng: random.Random, held_out: bool) -> Task:
    template = templates[number % len(templates)]
    broken = fill(template, rng, held_out)
    bystander = fill(rng.choice([other for other in templates if other is not template]), rng, held_out=False)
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
        demonstrations=(demonstrate(path, broken, bug, bystander, rng),) if demonstrated else (),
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
