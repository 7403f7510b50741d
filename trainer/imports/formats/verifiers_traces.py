"""The traces.jsonl of verifiers and prime-rl: an episode on each row, with a trace for each of its agents."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rankwise.records import Message, StopReason
from rankwise.transcripts import Dialogue, text_of
from trainer.files import Row, Source
from trainer.imports.records import Sample, advantage_in, sample_of
from trainer.imports.transcripts import messages_of, transcript_of

FORMAT = "verifiers traces"


def fits(row: Row) -> bool:
    names = row.fields.keys()
    return "messages" not in names and ({"task", "traces"} <= names or {"task", "nodes", "rewards"} <= names)


def read(row: Row, source: Source) -> Iterator[Sample]:
    """Judges and simulated users are not trainable, and give no rollout. An episode that never began is broken."""
    episode = {key: row.parsed(key) for key in row.fields}
    traces = [episode] if "nodes" in episode else row.parsed("traces") or [{"ok": False}]
    own = [trace for trace in traces if (trace.get("agent") or {}).get("trainable", True)]
    for trace in own or traces:
        work = (episode.get("run") or {}).get("work") or {}
        held_out = work.get("type") == "eval"
        rewards = [one for one in (trace.get("rewards") or {}).values() if one is not None]
        sample = sample_of(
            _transcript(trace, _data_of(episode["task"])),
            _task(episode, (trace.get("agent") or {}).get("name") or "agent", held_out),
            step=work.get("step"),
            name=trace.get("id"),
            uuid=trace.get("id"),
            score=math.fsum(map(_weighted, rewards)) if rewards else None,
            advantage=advantage_in(Row.of(row.line, trace.get("info"))),
            stop_reason=_stop_reason(trace),
            fault=_fault(trace, episode, is_scored=bool(rewards)),
            held_out=held_out,
        )
        # prime-rl writes a trace under all/ as it ends, and again under effective/ with its advantage.
        yield sample.model_copy(update={"fingerprint": ascii(trace["id"])}) if sample.has_uuid else sample


def _data_of(task: Any) -> dict[str, Any]:
    return (task.get("data") or task) if isinstance(task, dict) else {"id": task}


def _task(episode: dict[str, Any], agent: str, is_evaluation: bool) -> str | None:
    """A task's name need not be its own, and its number counts from 0 in each environment."""
    task, env, group = episode["task"], episode.get("env") or {}, episode.get("group")
    data = _data_of(task)
    key = (task.get("key") or task.get("hash")) if isinstance(task, dict) else None
    shown = next((data[field] for field in ("id", "name", "idx") if data.get(field) is not None), None)
    if data.get("id") is None:
        key = key or (group.get("id") if isinstance(group, dict) else group) or data.get("idx")
    if not (names := [str(one) for one in (shown, key if data.get("id") is None else None) if one is not None]):
        return None
    name = " #".join(dict.fromkeys(_shortened(one) for one in names))
    name = "/".join(filter(None, [env.get("name") or env.get("id"), name]))
    if agent != "agent":
        name += f" ({agent})"
    return f"{name} (evaluation)" if is_evaluation else name


def _shortened(name: str) -> str:
    return name[:12] if len(name) == 64 and name.isalnum() else name  # A SHA-256.


def _weighted(reward: Any) -> float:
    return float(reward["score"]) * float(reward.get("weight", 1)) if isinstance(reward, dict) else float(reward)


def _transcript(trace: dict[str, Any], task: dict[str, Any]) -> Dialogue:
    """Every sampled reply once, in order. What a branch repeats of the history before its first reply is left out."""
    nodes = trace.get("nodes") or [{"message": one} for one in messages_of(task.get("prompt") or "", "user")]
    tokens = {call.get("node"): (call.get("usage") or {}).get("completion_tokens") for call in trace.get("calls") or ()}
    start = next((place for place, node in enumerate(nodes) if node.get("sampled")), len(nodes))
    messages, seen, is_branching = [], set(), False
    for place, node in enumerate(nodes):
        message = node["message"]
        is_branching = not node.get("sampled") and (is_branching or node.get("parent") != place - 1)
        is_repeated = is_branching and (message["role"] == "assistant" or ascii(message) in seen)
        if place >= start and not is_repeated:
            messages.append(message | {"tokens": tokens.get(place) or sum(node.get("mask") or ())})
        seen.add(ascii(message))
    given = (node["message"] for node in nodes[:start])
    prompt = tuple(Message(role=one["role"], content=text_of(one.get("content"))) for one in given)
    return replace(transcript_of(messages), prompt=prompt)


def _stop_reason(trace: dict[str, Any]) -> StopReason:
    condition, calls = str(trace.get("stop_condition")), trace.get("calls") or [{}]
    if trace.get("is_timeout"):
        return "time_limit"
    if condition == "max_turns":
        return "turn_limit"
    if condition.endswith("_tokens") or calls[-1].get("finish_reason") == "length":
        return "token_limit"
    return "error" if trace.get("errors") and not trace.get("ok") else "submitted"


def _fault(trace: dict[str, Any], episode: dict[str, Any], is_scored: bool) -> str:
    """The errors of a trace that is ok are those of earlier tries."""
    if trace.get("ok"):
        return ""
    if errors := trace.get("errors") or episode.get("errors"):
        return f"{errors[-1].get('type')}: {errors[-1].get('message')}"
    return "It did not finish." if "ok" in trace and not is_scored else ""
