"""The small functions that demo tasks are made from. functions.toml lists them, with their wordings and bugs."""

import random
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rankwise.records import Record

_Kind = Literal["number", "positive", "list", "text"]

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
    rows = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["function"]
    return [Template.model_validate(row) for row in rows]


def fill(template: Template, rng: random.Random, held_out: bool) -> Function:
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
