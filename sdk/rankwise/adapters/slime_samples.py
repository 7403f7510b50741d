"""From slime's flat list of samples to groups of rollouts."""

import copy
import math
import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from rankwise.adapters.gagar import Options, TrainerGroup
from rankwise.agent.syntax import TemplateSyntax
from rankwise.candidates import Candidate
from rankwise.errors import ConfigError, InputError

Sample = Any  # slime.utils.types.Sample
ChatMessage = dict[str, Any]

# What opens a message in the templates of Qwen, Llama, Gemma, and GLM and DeepSeek. Each form captures the role.
_MESSAGE_START = re.compile(
    r"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|<[|\uff5c])"
    r"(system|user|assistant|model|tool|ipython|observation)(?:<\|end_header_id\|>\n*|[|\uff5c]>\n?|\n)",
    re.IGNORECASE,
)
_MESSAGE_END = re.compile(r"(?:<[|\uff5c][\w\u2581]+[|\uff5c]>|<end_of_turn>|<turn\|>|</s>)\s*\Z")
_SPECIAL_TOKENS = re.compile(r"(?:<[^<>\s]+>|\[\w+\]|\s)*")
_TOOL_RESPONSE = re.compile(r"<tool_response>\n?(.*?)\n?</tool_response>", re.DOTALL)
_ROLES = {"model": "assistant", "ipython": "tool", "observation": "tool"}


class SlimeOptions(Options):
    patch_key: str = "model_patch"
    """Where a sample's metadata has the agent's patch. In SWE-bench's rows, "patch" is the reference."""
    branch_rewards: Literal["whole", "split"] | None = None
    """Whether each branch of a rollout has its whole reward, as slime's agents give it, or a part of it."""
    own_post_process_path: str | None = None
    """In shadow mode, the function that --custom-reward-post-process-path named before."""


@dataclass(frozen=True)
class SampleGroup:
    group: TrainerGroup
    places: Sequence[Sequence[int]]  # For each rollout, where its branches are in slime's list.


def groups_of(args: Namespace, samples: Sequence[Sample], options: SlimeOptions) -> list[SampleGroup]:
    """Samples that share a `rollout_id` are branches of one rollout. A group may have any size."""
    rollouts = defaultdict(list)
    for place, sample in enumerate(samples):
        rollouts[place if sample.rollout_id is None else (sample.group_index, sample.rollout_id)].append(place)
    size, groups = args.n_samples_per_prompt, defaultdict(list)
    is_indexed = all(sample.group_index is not None for sample in samples)
    if not is_indexed and len(rollouts) != size * args.rollout_batch_size:
        raise InputError(
            f"The groups cannot be told apart: a sample has no group_index, and {len(rollouts)} rollouts are not "
            f"{args.rollout_batch_size} groups of {size}. Set Sample.group_index in your rollout function."
        )
    for number, places in enumerate(rollouts.values()):
        groups[samples[places[0]].group_index if is_indexed else number // size].append(places)
    return [
        SampleGroup(_group(args, [[samples[place] for place in one] for one in places], options), places)
        for places in groups.values()
    ]


def held_out_groups(args: Namespace, data: Mapping[str, Any], options: SlimeOptions) -> list[TrainerGroup]:
    """An evaluation's samples have no group, but are numbered prompt by prompt. Its rewards may have their own key."""
    sizes = {dataset.name: dataset.n_samples_per_eval_prompt for dataset in args.eval_datasets}
    groups = []
    for name, results in data.items():
        samples = [copy.copy(sample) for sample in results.get("samples") or ()]
        for place, (sample, reward) in enumerate(zip(samples, results["rewards"], strict=False)):
            sample.rollout_id = place if sample.index is None else sample.index
            sample.group_index = sample.rollout_id // (sizes.get(name) or args.n_samples_per_eval_prompt)
            sample.reward, sample.remove_sample = reward, False
        groups += [replace(one.group, source=name) for one in groups_of(args, samples, options)]
    return groups


def flattened(nested: Sequence[Any]) -> list[Sample]:
    return [sample for item in nested for sample in (flattened(item) if isinstance(item, list) else [item])]


def reward_of(args: Namespace, sample: Sample) -> float:
    """NaN for a sample that has none."""
    reward = sample.reward
    if isinstance(reward, Mapping):
        if args.reward_key not in reward:
            raise ConfigError(f"A reward has the keys {list(reward)}. Name one of them with --reward-key.")
        reward = reward[args.reward_key]
    return math.nan if reward is None else float(reward)


def _group(args: Namespace, rollouts: Sequence[Sequence[Sample]], options: SlimeOptions) -> TrainerGroup:
    first = rollouts[0][0]
    return TrainerGroup(
        [_candidate(args, branches, options) for branches in rollouts],
        name=str(_metadata(rollouts[0], "instance_id") or ""),
        source=str(getattr(first, "source", None) or _metadata(rollouts[0], "source_name") or ""),
    )


def _candidate(args: Namespace, branches: Sequence[Sample], options: SlimeOptions) -> Candidate:
    """A rollout that is aborted, or left out of the loss, has no reward, so it moves no other's advantage."""
    is_usable = any(not one.remove_sample and one.status.value != "aborted" for one in branches)
    unshaped, patch = _metadata(branches, "raw_reward"), _metadata(branches, options.patch_key)
    return Candidate(
        _rollout_reward([reward_of(args, one) for one in branches], options) if is_usable else None,
        patch.decode(errors="replace") if isinstance(patch, bytes) else patch,
        passed=None if unshaped is None else float(unshaped) >= options.pass_reward,
        prompt=_prompt(branches[0].prompt),
        completion=list(_completion(branches)),
        tokens=sum(one.effective_response_length for one in branches),
        truncated=any(one.status.value == "truncated" for one in branches),
    )


def _rollout_reward(rewards: Sequence[float], options: SlimeOptions) -> float | None:
    if not (rewards := [reward for reward in rewards if math.isfinite(reward)]):
        return None
    total = round(math.fsum(rewards), 6)  # Thirds must add up to a pass.
    if options.branch_rewards == "split":
        return total
    if len(set(rewards)) > 1:
        raise ConfigError(
            f"The branches of one rollout have the rewards {rewards}, and GAGAR gives a rollout one advantage. Give "
            "each branch the rollout's reward, or set the option branch_rewards to split, which adds them up."
        )
    if options.branch_rewards is None and len(rewards) > 1 and rewards[0] < total == options.pass_reward:
        raise ConfigError(
            f"The {len(rewards)} branches of one rollout each have the reward {rewards[0]:.3g}. Set the option "
            "branch_rewards to split if these are parts of a pass, or to whole if each is the rollout's reward."
        )
    return rewards[0]


def _metadata(branches: Sequence[Sample], key: str) -> Any:
    """The value in the last branch that has one."""
    values = ((branch.metadata or {}).get(key) for branch in reversed(branches))
    return next((value for value in values if value is not None), None)


def _prompt(prompt: str | Sequence[ChatMessage]) -> list[ChatMessage]:
    """An assistant's message in it, such as an example, is context, and must not be graded as a turn."""
    if not isinstance(prompt, str):
        messages = list(prompt)
    else:
        messages = _split(prompt, "user")
        if len(messages) > 1 and _SPECIAL_TOKENS.fullmatch(messages[0]["content"]):
            del messages[0]
        if len(messages) > 1 and messages[-1]["role"] == "assistant":
            messages.pop()  # It only opens the reply.
    return [one | {"role": "user"} if one.get("role") == "assistant" else one for one in messages]


def _completion(branches: Sequence[Sample]) -> Iterator[ChatMessage]:
    """One branch after another, each without the start that it shares with an earlier one."""
    seen: list[list[ChatMessage]] = []
    for branch in branches:
        messages = _response(branch)
        shared = (takewhile(lambda pair: pair[0] == pair[1], zip(messages, other, strict=False)) for other in seen)
        yield from messages[max((len(list(pairs)) for pairs in shared), default=0) :]
        seen.append(messages)


def _response(sample: Sample) -> list[ChatMessage]:
    """Only a response with masked tokens has several turns. In any other, the model wrote every tag itself."""
    if sample.effective_response_length == sample.response_length:
        return [{"role": "assistant", "content": _MESSAGE_END.sub("", sample.response)}]
    messages = []
    for message in _split(sample.response, "assistant"):
        if message["role"] != "assistant":
            outputs = _TOOL_RESPONSE.findall(message["content"])
            messages += [{"role": "tool", "content": output} for output in outputs] or [message]
        elif message["content"]:
            reply = TemplateSyntax().parse(message["content"], cut_short=False)
            messages.append(message | {"content": reply.text, "tool_calls": [dict(call) for call in reply.calls]})
    return [one for one in messages if one["content"] or one["role"] != "user"]


def _split(text: str, first_role: str) -> list[ChatMessage]:
    """The messages in text that a chat template wrote. Other text is one message."""
    parts = [first_role, *_MESSAGE_START.split(text)]
    return [
        {"role": _ROLES.get(role.lower(), role.lower()), "content": _MESSAGE_END.sub("", content)}
        for role, content in zip(parts[::2], parts[1::2], strict=True)
    ]
