"""SWE-agent's trajectories, one in a file that is named after its task."""

from collections.abc import Iterator
from typing import Any

from rankwise.records import StopReason
from trainer.files import Row, Source
from trainer.imports.records import Sample, original_name, sample_of
from trainer.imports.transcripts import transcript_of

FORMAT = "swe-agent"


def fits(row: Row) -> bool:
    return {"trajectory", "history"} <= row.fields.keys()


def read(row: Row, source: Source) -> Iterator[Sample]:
    info, messages = row.fields.get("info") or {}, list[dict[str, Any]]()
    for message in row.require("history"):
        if message.get("is_demo"):
            continue
        if message["role"] == "assistant" and message.get("action") and not message.get("tool_calls"):
            call = {"name": "bash", "arguments": {"command": message["action"].strip()}}
            message = message | {"tool_calls": [call], "content": message.get("thought") or message["content"]}
        elif message["role"] != "assistant" and messages and messages[-1].get("tool_calls"):
            message = message | {"role": "tool", "tool_call_id": next(iter(message.get("tool_call_ids") or ()), None)}
        messages.append(message)
    patch, ending = info.get("submission") or "", str(info.get("exit_status") or "submitted")
    failure: StopReason = "token_limit" if "cost" in ending or "context" in ending else "error"
    yield sample_of(
        transcript_of(messages),
        original_name(source.file_name).removesuffix(".json").removesuffix(".traj"),
        patch=patch.replace("\r\n", "\n") if patch.startswith("\r\n") else patch,  # A terminal added those.
        stop_reason="submitted" if ending == "submitted" else failure,
        model=(((row.parsed("replay_config") or {}).get("agent") or {}).get("model") or {}).get("name"),
        is_unfinished=not info.get("exit_status"),
    )
