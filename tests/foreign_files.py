"""Small files in other tools' formats, and what an import makes of them."""

import json
import struct
from contextlib import closing
from pathlib import PurePosixPath
from types import SimpleNamespace

from tests.saving import as_lines
from trainer.files import Source
from trainer.imports import Spool
from trainer.imports.formats.tensorboard import _checksum


def found(files):
    """As if in a folder that was imported."""
    sources = (Source.of_bytes(data, name) for name, data in files.items())
    return [Source(one.name, one.size, one.opener, PurePosixPath(one.name.lstrip("/"))) for one in sources]


def read(files, **options):
    with closing(Spool(**options)) as spool:
        report = spool.read(found(files))
        groups = [case.group for case, _ in spool.take_groups(report)]
        curves = {series[0].key: {one.step: one.value for one in series} for series in spool.take_points()}
    return SimpleNamespace(
        groups=groups,
        rollouts=[one for group in groups for one in group.rollouts],
        outcomes={group.task: [one.outcome for one in group.rollouts] for group in groups},
        curves=curves,
        problems=report.problems,
        copies=report.copies,
    )


def dialogue(reply, asked="Fix it."):
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": reply}]


def trajectory(reply, model="acme/small", task="t-1"):
    """mini-swe-agent's."""
    info = {"exit_status": "Submitted", "submission": f"diff --git {reply}", "config": {"model": {"model_name": model}}}
    return as_lines([{"trajectory_format": "mini", "instance_id": task, "messages": dialogue(reply), "info": info}])


def swe_report(passed, task="t-1"):
    return as_lines([{"resolved_ids": [task] * passed, "unresolved_ids": [task] * (not passed)}])


def atif(reply, asked="Write notes.", **fields):
    steps = [{"source": "user", "message": asked}, {"source": "agent", "message": reply}]
    return as_lines([{"schema_version": "ATIF-v1.5", "steps": steps} | fields])


def trial(name, reward, job="/job", **fields):
    """Harbor's. The prompt differs between trials, as a terminal's does."""
    result = {"task_name": "notes", "trial_name": f"notes__{name}", "verifier_result": {"rewards": {"reward": reward}}}
    return {
        f"{job}/notes__{name}/agent/trajectory.json": atif("Done.", f"Write notes.\nroot@{name}:#"),
        f"{job}/notes__{name}/result.json": json.dumps(result | fields, indent=2).encode(),
    }


def event_file(values, began=1e9, tag="loss"):
    """TensorBoard's, with a value for each step from 1."""

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    def record(time, body):
        length = struct.pack("<Q", len(event := b"\x09" + struct.pack("<d", time) + body))
        return length + _checksum(length) + event + _checksum(event)

    scalars = (field(5, field(1, field(1, tag.encode()) + b"\x15" + struct.pack("<f", one))) for one in values)
    points = (record(began + step, bytes([0x10, step]) + scalar) for step, scalar in enumerate(scalars, 1))
    return record(began, field(3, b"brain.Event:2")) + b"".join(points)
