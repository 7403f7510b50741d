"""Reads a rollout of TRL's: whether it passed, where its patch is, and what its task is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rankwise.adapters.groups import TrainerGroup, task_name_in
from rankwise.candidates import Messages
from rankwise.errors import ConfigError


@dataclass(frozen=True)
class TrlRollout:
    """What the functions that are passed to `use_gagar` get."""

    row: Mapping[str, Any]  # Of the data set, with any fields that a `rollout_func` added.
    prompt: Messages
    completion: Messages
    rewards: Mapping[str, float | None]  # By the reward function's name, before its weight.
    environment: Any  # Its instance from `environment_factory`, or None.


Getter = str | Callable[[TrlRollout], Any]  # A function, or the name of a column.


@dataclass(frozen=True)
class RolloutReader:
    passed: Getter  # Here a name is a reward function's.
    pass_reward: float
    patch: Getter | None
    task: Getter | None
    task_name: Getter | None
    source: Getter | None

    def has_passed(self, rollout: TrlRollout) -> bool:
        if callable(self.passed):
            return bool(self.passed(rollout))
        reward = rollout.rewards[self.passed]
        return reward is not None and reward >= self.pass_reward

    def patch_of(self, rollout: TrlRollout) -> str | None:
        patch = _get("patch", self.patch, rollout)
        if not isinstance(patch, str | None):
            raise ConfigError(f"patch= must give a unified diff as text, or None. It gave {type(patch).__name__}.")
        return patch

    def group_of(self, rollout: TrlRollout) -> TrainerGroup:
        """As yet without candidates."""
        name = _get("task_name", self.task_name, rollout) if self.task_name else task_name_in(rollout.row)
        source = _get("source", self.source, rollout)
        task = _get("task", self.task, rollout)
        return TrainerGroup((), "" if name is None else str(name), str(source or ""), task)


def pass_rule(passed: Getter | None, names: Sequence[str]) -> Getter:
    """A sum of several rewards says nothing of a pass: good style could make up for a failed test."""
    if callable(passed):
        return passed
    if passed is None and len(names) == 1:
        return names[0]
    if passed is not None and names.count(passed) == 1:
        return passed
    cause = "The trainer has several reward functions" if passed is None else f'No single one is named "{passed}"'
    raise ConfigError(
        f"Say which reward function decides whether a rollout passed. {cause}. Set passed= to one of "
        f"{', '.join(map(repr, names))}, or to a function of the rollout."
    )


def without_media(messages: Messages) -> Messages:
    """An image is reduced to its type, so that it is not sent between processes."""
    if isinstance(messages, str):
        return messages
    return [
        {**message, "content": list(map(_text_part, message["content"]))}
        if isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def _text_part(part: Any) -> Any:
    if not isinstance(part, Mapping):
        return part
    return {key: value for key, value in part.items() if key in ("type", "text", "thinking") and value is not None}


def _get(option: str, getter: Getter | None, rollout: TrlRollout) -> Any:
    if not isinstance(getter, str):
        return getter and getter(rollout)
    if getter not in rollout.row:
        raise ConfigError(f'{option}="{getter}" names no column of the data set. It has: {", ".join(rollout.row)}.')
    return rollout.row[getter]
