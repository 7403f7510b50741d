"""A team's own verifiers and reward terms, found through the entry points of installed packages."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from rankwise.errors import ConfigError, SandboxError, TrainingError
from rankwise.records import Rollout, Task

VERIFIERS, TERMS = "rankwise.verifiers", "rankwise.rewards"


@cache
def load(group: str, name: str) -> Callable[..., Any]:
    installed = entry_points(group=group)
    if name not in installed.names:
        others = ", ".join(sorted(installed.names)) or "none"
        raise ConfigError(f'No installed package offers "{name}" under {group}. Those on offer: {others}.')
    try:
        plugin: Callable[..., Any] = installed[name].load()
    except Exception as error:
        raise ConfigError(f'The plug-in "{name}" cannot be loaded: {error!r}') from None
    return plugin


def call(group: str, name: str, *arguments: object) -> Any:
    """A plug-in that raises ends the run. Taking that for a reward would teach the policy to make it raise."""
    plugin = load(group, name)
    try:
        return plugin(*arguments)
    except SandboxError:
        raise
    except Exception as error:
        raise TrainingError(f'The plug-in "{name}" failed: {error!r}') from error


def terms_of(names: Iterable[str], task: Task, rollout: Rollout) -> dict[str, float]:
    terms = {name: call(TERMS, name, task, rollout) for name in names}
    for name, value in terms.items():
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise TrainingError(f'The reward term "{name}" gave {value!r} on {task.id}. It must give a finite number.')
    return {name: float(value) for name, value in terms.items()}
