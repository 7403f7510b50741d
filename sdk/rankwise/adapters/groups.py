"""A group as an adapter hands it over, and the parts of it that all trainers keep in the same form."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rankwise.agent.syntax import TemplateSyntax
from rankwise.candidates import Candidate
from rankwise.errors import InputError
from rankwise.ranking import TaskLike

ChatMessage = dict[str, Any]

_TOOL_RESPONSE = re.compile(r"<tool_response>\n?(.*?)\n?</tool_response>", re.DOTALL)


@dataclass(frozen=True)
class TrainerGroup:
    """The rollouts of one prompt, in the order in which the adapter wants their advantages."""

    candidates: Sequence[Candidate]
    name: str = ""  # Of the task. Without it, the prompt names it.
    source: str = ""  # The data set.
    task: TaskLike | None = None  # For the evidence that needs a sandbox.


def task_name_in(row: Mapping[str, Any]) -> str:
    return next((str(row[key]) for key in ("instance_id", "task_id") if row.get(key) is not None), "")


def task_in(row: Mapping[str, Any], row_name: str) -> TaskLike | None:
    """It may be JSON text, because Parquet cannot hold mappings whose keys, such as paths, differ from row to row."""
    task = row.get("rankwise_task")
    try:
        task = json.loads(task) if task and isinstance(task, str) else task
    except ValueError as error:
        raise InputError(f"{row_name}.rankwise_task must be a task's row, or that row as JSON: {error}") from None
    return task if isinstance(task, Mapping) and task else None


def reply_with_calls(text: str) -> ChatMessage:
    """From what a model wrote in its chat template's syntax."""
    reply = TemplateSyntax().parse(text, cut_short=False)
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
    return {"role": "assistant", "content": reply.text, "tool_calls": calls}


def tool_messages(text: str, role: str = "tool") -> list[ChatMessage]:
    """One for each tool's output that a chat template has marked. Text without any is one message of the role."""
    outputs = [{"role": "tool", "content": output} for output in _TOOL_RESPONSE.findall(text)]
    return outputs or [{"role": role, "content": text}]
