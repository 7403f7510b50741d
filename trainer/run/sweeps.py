"""A sweep: one config under every combination of some settings' values, times seeds."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from rankwise.errors import ConfigError
from trainer.config import RunConfig, parse_config
from trainer.files.toml import toml_tables

MAX_RUNS = 100
MAX_AXES = 200

Axes = Mapping[str, list[Any]]  # By dotted setting.


class Variant(NamedTuple):
    label: str  # Such as "binary, seed 3".
    config: RunConfig


def parse_axes(toml: str) -> Axes:
    """From lines such as `credit.mode = ["binary", "redistribute"]`."""
    try:
        return dict(_dotted(toml_tables(toml)))
    except ValueError as error:
        hint = " Words need quotes." if str(error).startswith("Invalid value") else ""
        raise ConfigError(f"Not valid TOML: {error}.{hint}") from None


def variants(config: RunConfig, axes: Axes, seeds: int) -> list[Variant]:
    """Seed by seed, so that the runs which make a pair end together. Seeds count up from the config's."""
    if "seed" in axes:
        raise ConfigError("seed: give the number of seeds instead. They count up from the config's.")
    if len(axes) > MAX_AXES:
        raise ConfigError(f"That varies {len(axes):,} settings, and a sweep may vary {MAX_AXES}.")
    for name, values in axes.items():
        if not isinstance(values, list) or not values:
            raise ConfigError(f"{name}: list its values in square brackets.")
    if not 1 <= (count := seeds * math.prod(map(len, axes.values()))) <= MAX_RUNS:
        raise ConfigError(f"That makes {count} runs, and a sweep has from 1 to {MAX_RUNS}.")
    combinations = product(range(config.seed, config.seed + seeds), *axes.values())
    made = [_variant(config, axes, dict(zip(axes, values, strict=True)), seed) for seed, *values in combinations]
    check_distinct(made)
    return made


def check_distinct(made: Iterable[Variant]) -> None:
    labels: dict[str, str] = {}
    for label, config in made:
        if (settings := config.model_dump_json()) in labels:
            raise ConfigError(f"The runs “{labels[settings]}” and “{label}” would have the same settings.")
        labels[settings] = label


def origin_of(label: str) -> str:
    """What a message about one of the runs opens with."""
    return f"The run “{label}”"


def _variant(config: RunConfig, axes: Axes, values: dict[str, Any], seed: int) -> Variant:
    label = ", ".join([*(_label(axes, name, value) for name, value in values.items()), f"seed {seed}"])
    settings = config.model_dump() | {"seed": seed}
    for name, value in values.items():
        if "." not in name and isinstance(value, dict):
            raise ConfigError(f"{name}: vary its settings one by one, as {name}.SETTING.")
        settings = _with(settings, name.split(".", 2), value)
    return Variant(label, parse_config(settings, origin_of(label)))


def _with(table: object, path: list[str], value: Any) -> Any:
    old = table if isinstance(table, dict) else {}
    return old | {path[0]: _with(old.get(path[0]), path[1:], value)} if path else value


def _label(axes: Axes, name: str, value: object) -> str:
    """As short as the other axes allow. A word says by itself what it is the value of."""
    others, key = [other for other in axes if other != name], name.rpartition(".")[2]
    if isinstance(value, str) and value and not any(value in axes[other] for other in others):
        return value
    if (names := _harness_names(name, value)) and [_harness_names(name, one) for one in axes[name]].count(names) == 1:
        return names
    shown = name if any(other.rpartition(".")[2] == key for other in others) else key
    return f"{shown} {json.dumps(value, default=str)}"


def _harness_names(setting: str, value: object) -> str:
    entries = value if setting == "agent.harnesses" and isinstance(value, list) else []
    return " + ".join(str(entry.get("name")) for entry in entries if isinstance(entry, dict))


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Names inside a setting's value, such as a task set's, keep their letter case."""
    for name, value in table.items():
        dotted = prefix + (name.lower() if prefix.count(".") < 2 else name)
        yield from _dotted(value, f"{dotted}.") if isinstance(value, dict) else [(dotted, value)]
