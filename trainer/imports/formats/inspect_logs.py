"""Inspect's logs: a zip archive with a file for each sample, or one JSON document. A sample's epochs are its group."""

import copy
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from rankwise.errors import InputError
from rankwise.records import StopReason
from rankwise.transcripts import text_of
from trainer.files import Row, Source, limits, read_rows
from trainer.files.sources import open_zip
from trainer.imports.records import Fault, Imported, row_by_row, sample_of
from trainer.imports.transcripts import transcript_of

FORMAT = "inspect"

_HEADERS = ("header.json", "_journal/start.json")  # A log that is still being written has only the second.
_VALUES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_LIMITS: dict[str, StopReason] = {
    "message": "turn_limit",
    "turn": "turn_limit",
    "time": "time_limit",
    "working": "time_limit",
    "token": "token_limit",
    "context": "token_limit",
    "cost": "token_limit",
}


def fits(row: Row) -> bool:
    is_log = isinstance(row.fields.get("eval"), dict) and isinstance(row.fields.get("samples"), list)
    return is_log or any({"id", "epoch", "messages", key} <= row.fields.keys() for key in ("scores", "events"))


def read_all(rows: Iterator[Row], source: Source) -> Iterator[Imported]:
    for row in rows:
        if fits(row) and "samples" in row.fields:
            samples = (Row.of(row.line, sample) for sample in row.fields["samples"])
            yield from _read_samples(samples, source, _task_in(row))
        else:
            yield from _read_samples(iter([row]), source, "")


def is_archive(source: Source) -> bool:
    if source.head(2) != b"PK":
        return False
    with source.open() as stream, open_zip(stream, source) as archive:
        return any(name in archive.NameToInfo for name in _HEADERS)


def read_archive(source: Source) -> Iterator[Imported]:
    """A sample that was run again is in the archive twice, and the later one counts."""
    with source.open() as stream, open_zip(stream, source) as archive:
        header = next(archive.getinfo(name) for name in _HEADERS if name in archive.NameToInfo)
        task = _task_in(next(read_rows(_part(archive, header, source)), Row(1)))
        members = [one for name, one in archive.NameToInfo.items() if PurePosixPath(name).match("samples/*.json")]
        source.check_unpacked(sum(member.file_size for member in members))
        if not members:
            raise InputError(f"{source.name}: this log of Inspect's holds no samples.")
        for member in members:
            try:
                part = _part(archive, member, source)
                yield from _read_samples(read_rows(part), part, task)
            except InputError as error:
                yield Fault(str(error))


def _part(archive: zipfile.ZipFile, member: zipfile.ZipInfo, source: Source) -> Source:
    name, stored = f"{source.name}/{member.filename}", min(member.compress_size, source.stored)
    if member.file_size > (room := min(limits.room_to_hold(stored), limits.MAX_ROW_CHARS)):
        raise InputError(f"{name}: unpacks to more than {room // limits.MIB:,} MiB, the limit for one sample.")
    try:
        return replace(Source.of_bytes(_unpacked(archive, member), name), packed_size=stored)
    except (OSError, RuntimeError, ValueError, zipfile.BadZipFile):
        raise InputError(f"{name}: damaged, or packed with neither deflate nor zstd.") from None


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Inspect packs with zstd, which `zipfile` reads only from Python 3.14 on, and then without a bound."""
    import pyarrow as pa  # Slow to load, and seldom needed.

    if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with archive.open(member) as stream:
            return stream.read(member.file_size)
    packed = copy.copy(member)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
    del packed.CRC  # It is that of the unpacked bytes.
    with archive.open(packed) as stream:
        return bytes(pa.decompress(stream.read(limits.MAX_ROW_CHARS), member.file_size, "zstd", asbytes=True))


def _task_in(header: Row) -> str:
    spec = header.fields.get("eval")
    return str(spec.get("task") or "") if isinstance(spec, dict) else ""


def _read_samples(rows: Iterator[Row], source: Source, task: str) -> Iterator[Imported]:
    return row_by_row(rows, source, partial(_read_sample, task=task))


def _read_sample(row: Row, source: Source, task: str) -> Iterator[Imported]:
    """The first scorer counts, as it does in the headline of Inspect's viewer."""
    asked, error = row.fields.get("input"), row.parsed("error")
    messages = row.parsed("messages") or (asked if isinstance(asked, list) else [{"role": "user", "content": asked}])
    scorer: str = next(iter(scores := row.parsed("scores") or {}), "")
    given = scores[scorer].get("value") if scorer else None
    if (reward := _reward(given)) is None and scorer:
        value = text_of(given)[:80]
        yield Fault(f'{source.name}: sample {row.identifier("id")} is unlabelled: "{scorer}" gave {value}, no number.')
    limit = (row.parsed("limit") or {}).get("type", "")
    yield sample_of(
        transcript_of(map(_message, messages)),
        "/".join(filter(None, [task, row.identifier("id")])),
        name=row.fields.get("epoch"),
        uuid=row.fields.get("uuid"),
        score=reward,
        stop_reason="error" if error else _LIMITS.get(limit, "submitted"),
        fault=text_of(error.get("message") or "An error.") if error and reward is None else "",
    )


def _reward(value: Any) -> float | None:
    """A score with several named values gives a reward only if they all agree."""
    if isinstance(value, dict):
        rewards = set(map(_reward, value.values()))
        return rewards.pop() if len(rewards) == 1 else None
    try:
        return float(_VALUES.get(value.lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None


def _message(message: dict[str, Any]) -> dict[str, Any]:
    """The message in OpenAI's format."""
    content, thoughts = message.get("content"), list[str]()
    if isinstance(content, list):
        parts = [part for part in content if part.get("type") == "reasoning"]
        thoughts = [part.get("summary" if part.get("redacted") else "reasoning") or "" for part in parts]
        content = [part for part in content if part not in parts]
    calls = [
        {"id": call.get("id"), "name": call["function"], "arguments": call.get("arguments")}
        for call in message.get("tool_calls") or ()
    ]
    content = content or (message.get("error") or {}).get("message")
    return message | {"content": content, "reasoning_content": "\n".join(thoughts), "tool_calls": calls}
