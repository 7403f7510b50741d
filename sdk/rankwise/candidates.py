"""A rollout as another trainer has it, and the group of records that graders and the dashboard read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, SupportsFloat

from rankwise.errors import InputError
from rankwise.grading.hacks import hack_attempts
from rankwise.records import Group, Outcome, Rollout
from rankwise.settings import PASS_REWARD
from rankwise.transcripts import asked_in, dialogue_of, task_named_by

Messages = str | Sequence[Mapping[str, Any]]  # Plain text, or messages in OpenAI's chat format.


@dataclass(frozen=True)
class Candidate:
    """One rollout of a group. Without a `patch`, the grader reads the code in the last reply."""

    reward: SupportsFloat | None  # None or NaN if it could not be scored. It then takes no part in the group.
    patch: str | None = None  # A unified diff.
    _: KW_ONLY
    passed: bool | None = None  # By default, whether the reward is at least 1.
    prompt: Messages = ()
    completion: Messages = ()  # All that follows the prompt, tool calls and their results included.
    tokens: int = 0  # How many the model generated.
    truncated: bool = False  # It was cut off at a limit on tokens.


def group_of(candidates: Sequence[Candidate], statement: str = "", task: str = "", source: str = "") -> Group:
    """A rollout's id is its index. The first prompt stands in for a missing statement, and names a nameless task."""
    if not candidates:
        raise InputError("The group is empty. Give it a Candidate for each rollout of one task.")
    rollouts = []
    for index, candidate in enumerate(candidates):
        try:
            rollouts.append(_rollout(index, candidate))
        except (InputError, TypeError, ValueError) as error:
            raise InputError(f"Candidate {index}: {error}") from None
    statement = statement or asked_in(rollouts[0].prompt)
    task = task or task_named_by(rollouts[0].prompt, statement)
    return Group(task=task, source=source, statement=statement, rollouts=tuple(rollouts))


def _rollout(index: int, candidate: Candidate) -> Rollout:
    reward = math.nan if candidate.reward is None else float(candidate.reward)
    is_scored = math.isfinite(reward)
    passed = reward >= PASS_REWARD if candidate.passed is None else candidate.passed
    outcome: Outcome = "broken" if not is_scored else "passed" if passed else "failed"
    dialogue = dialogue_of([*_messages(candidate.prompt, "user"), *_messages(candidate.completion, "assistant")])
    turns = dialogue.turns
    if turns and candidate.tokens and not any(turn.tokens for turn in turns):
        turns = (*turns[:-1], turns[-1].model_copy(update={"tokens": candidate.tokens}))
    return Rollout(
        id=str(index),
        seed=index,
        policy_version=0,
        prompt=dialogue.prompt,
        turns=turns,
        stop_reason="token_limit" if candidate.truncated else "submitted",
        patch=candidate.patch or "",
        outcome=outcome,
        test_output="" if is_scored else "Its trainer gave it no reward.",
        hack_attempts=tuple(hack_attempts(turns)),
        score=reward if is_scored else None,
    )


def _messages(messages: Messages, role: str) -> Sequence[Mapping[str, Any]]:
    return [{"role": role, "content": messages}] if isinstance(messages, str) else messages
