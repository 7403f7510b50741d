"""The Agent Trajectory Interchange Format. A trajectory may go on in a second file, which repeats some context."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from rankwise.records import encodable
from trainer.files import Row, Source
from trainer.imports.records import Sample, sample_of
from trainer.imports.transcripts import transcript_of

FORMAT = "atif"


def fits(row: Row) -> bool:
    return "steps" in row.fields and str(row.fields.get("schema_version")).upper().startswith("ATIF")


def read(row: Row, source: Source) -> Iterator[Sample]:
    """Of copied context, only the first message is kept. It is the prompt, should the first file be missing."""
    steps = [step for number, step in enumerate(row.require("steps")) if not (number and step.get("is_copied_context"))]
    sample = sample_of(transcript_of(message for step in steps for message in _messages(step)))
    if following := row.fields.get("continued_trajectory_ref"):
        next_file = encodable(str(PurePosixPath(source.name).parent / following))
        sample = sample.model_copy(update={"continued_in": next_file})
    yield sample


def _messages(step: dict[str, Any]) -> Iterator[dict[str, Any]]:
    calls = [
        {"id": call.get("tool_call_id"), "name": call["function_name"], "arguments": call.get("arguments")}
        for call in step.get("tool_calls") or ()
    ]
    yield {
        "role": "assistant" if step["source"] == "agent" else step["source"],
        "content": step.get("message"),
        "reasoning_content": step.get("reasoning_content"),
        "tool_calls": calls,
        "tokens": (step.get("metrics") or {}).get("completion_tokens"),
    }
    for result in (step.get("observation") or {}).get("results") or ():
        if result.get("content") is not None:
            yield {"role": "tool", "tool_call_id": result.get("source_call_id"), "content": result["content"]}
