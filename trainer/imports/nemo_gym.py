"""NeMo Gym's rollouts of software tasks: one on each row, with its transcript as items of OpenAI's Responses API."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from trainer.hacks import hack_attempts
from trainer.records import Case, Group, Message, Outcome, Rollout, ToolCall, ToolResult, Turn
from trainer.rows import Row, RowError

KEYS = frozenset({"responses_create_params", "response"})
SOURCE = "NeMo Gym"


class _Item(BaseModel):
    type: str = "message"
    role: str = "assistant"
    content: Any = None
    name: str = ""
    arguments: Any = None
    call_id: str | None = None
    output: Any = None


class _Metadata(BaseModel):
    instance_id: str | int | None = None
    problem_statement: str | None = None


class _Request(BaseModel):
    input: list[_Item] | str | None = None
    metadata: _Metadata | None = None


class _Usage(BaseModel):
    output_tokens: int = 0


class _Response(BaseModel):
    output: list[_Item]
    usage: _Usage | None = None


class _Row(BaseModel):
    responses_create_params: _Request
    response: _Response
    reward: float | None = None
    resolved: bool | None = None
    model_patch: str | None = None
    mask_sample: bool | None = None  # The infrastructure failed.
    agent_timed_out: bool | None = None


def read_rollout(row: Row) -> Case:
    try:
        fields = _Row.model_validate(row.fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise RowError(f'"{".".join(map(str, first["loc"][:4]))}": {first["msg"].lower()}.') from None
    metadata, prompt = fields.responses_create_params.metadata or _Metadata(), _prompt(fields.responses_create_params)
    task = metadata.instance_id or row.fields.get("_ng_task_index")
    if task is None:
        raise RowError('no "instance_id" in the metadata and no "_ng_task_index", so its group is unknown.')

    turns = list(_turns(fields.response.output))
    if turns and fields.response.usage:  # Only the total is known.
        turns[-1] = turns[-1].model_copy(update={"tokens": fields.response.usage.output_tokens})
    index = number if type(number := row.fields.get("_ng_rollout_index")) is int else 0
    project = re.fullmatch(r".+__(.+)-\d+", str(task))  # As SWE-bench names its tasks.
    rollout = Rollout(
        id=str(index),
        seed=index,
        policy_version=0,
        prompt=prompt,
        turns=tuple(turns),
        stop_reason="time_limit" if fields.agent_timed_out else "submitted",
        patch=fields.model_patch or "",
        outcome=_outcome(fields),
        test_output="",
        hack_attempts=tuple(hack_attempts(turns, project[1] if project else "")),
    )
    statement = metadata.problem_statement or next((one.content for one in prompt if one.role == "user"), "")
    return Case(group=Group(task=str(task), source=SOURCE, statement=statement, rollouts=(rollout,)))


def _outcome(fields: _Row) -> Outcome:
    if fields.mask_sample:
        return "broken"
    if fields.resolved is None and fields.reward is None:
        raise RowError('no "resolved" and no "reward", so it is unknown whether it passed.')
    return "passed" if fields.resolved or (fields.reward or 0) >= 1 else "failed"


def _prompt(request: _Request) -> tuple[Message, ...]:
    if isinstance(request.input, str):
        return (Message(role="user", content=request.input),)
    roles: dict[str, Literal["system", "user"]] = {"system": "system", "developer": "system", "user": "user"}
    items = (item for item in request.input or () if item.role in roles)
    return tuple(Message(role=roles[item.role], content=_text(item.content)) for item in items)


def _turns(items: Sequence[_Item]) -> Iterator[Turn]:
    """A turn runs up to the outputs of its calls. Those may come in any order."""
    outputs = {item.call_id: _text(item.output) for item in items if item.type == "function_call_output"}
    prose: list[str] = []
    results: list[ToolResult] = []
    for item in [*items, _Item(type="end")]:
        if item.type == "function_call":
            call = ToolCall.parse(item.name, item.arguments)
            results.append(ToolResult(call=call, output=outputs.get(item.call_id, ""), ok=item.call_id in outputs))
        elif item.type == "message" and item.role == "assistant":
            prose.append(_text(item.content))
        elif item.type != "reasoning" and (prose or results):
            yield Turn(text="\n".join(prose), prose="\n".join(prose), results=tuple(results))
            prose, results = [], []


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text") if isinstance(part, dict) else part) for part in content)
    return content if isinstance(content, str) else "" if content is None else json.dumps(content)
