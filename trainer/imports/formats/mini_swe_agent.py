"""mini-swe-agent's trajectories, one in a file. Older ones are a bare list of messages. "Submitted" is no label."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rankwise.transcripts import text_of
from trainer.files import Row, Source
from trainer.files.sources import ReadWholeError
from trainer.imports.records import Imported, Sample, original_name, row_by_row, sample_of
from trainer.imports.transcripts import transcript_of

FORMAT = "mini-swe-agent"

_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)


def fits(row: Row) -> bool:
    has_info = "messages" in row.fields and isinstance(info := row.fields.get("info"), dict) and "exit_status" in info
    return has_info or "trajectory_format" in row.fields or {"role", "content"} <= row.fields.keys()


def read_all(rows: Iterator[Row], source: Source) -> Iterator[Imported]:
    return row_by_row(_with_messages_joined(rows, source), source, _read_row)


def _with_messages_joined(rows: Iterator[Row], source: Source) -> Iterator[Row]:
    """Each list of bare messages as one row."""
    for (_, is_message), run in groupby(rows, key=lambda row: (row.array, "role" in row.fields)):
        if is_message and source.is_continuation:
            raise ReadWholeError
        if is_message:
            parts = list(run)
            yield Row.of(parts[0].line, {"messages": [part.fields for part in parts]})
        else:
            yield from run


def _read_row(row: Row, source: Source) -> Iterator[Sample]:
    name = re.sub(r"\.traj(\.json)?$", "", original_name(source.file_name)) if ".traj" in source.file_name else None
    info, messages = row.fields.get("info") or {}, list[dict[str, Any]]()
    for message in row.require("messages"):
        if message["role"] != "exit":
            messages.append(_in_chat_format(message, after=messages[-1] if messages else {}))
    ending = str(info.get("exit_status") or "Submitted")
    yield sample_of(
        transcript_of(messages),
        row.fields.get("instance_id") or name,
        patch=info.get("submission") if "diff --git" in str(info.get("submission")) else None,
        stop_reason="submitted" if ending == "Submitted" else "turn_limit" if "Limit" in ending else "error",
        model=((info.get("config") or {}).get("model") or {}).get("model_name"),
        is_unfinished="info" in row.fields and not info.get("exit_status"),
    )


def _in_chat_format(message: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Without native tool calls, the command is a fenced block, and its output comes back as the user's message."""
    if message["role"] == "user" and after.get("is_fenced"):
        return message | {"role": "tool"}
    if message["role"] != "assistant":
        return message
    usage = ((message.get("extra") or {}).get("response") or {}).get("usage") or {}
    commands = [] if message.get("tool_calls") else _COMMAND.findall(text_of(message.get("content")))
    if len(commands) == 1:
        message = message | {"tool_calls": [{"name": "bash", "arguments": {"command": commands[0]}}], "is_fenced": True}
    return message | {"tokens": usage.get("completion_tokens")}
