"""Streams as `rankwise.init` writes them, but with the times and the faults that a test chooses."""

import json
from uuid import uuid4

from dashboard.metrics import storage
from dashboard.runs.models import Run
from rankwise.records import Record

START = 1_700_000_000


class Written:
    def __init__(self, at=0, **opened):
        self.uuid, self.data, self.now = uuid4(), b"", START + at
        self.raw({"stream": str(self.uuid), "run": "abc", "time": self.now} | opened)

    def raw(self, line):
        self.data += (line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n"
        return self

    def add(self, body, at=None):
        self.now = self.now + 1 if at is None else START + at
        return self.raw(
            {"time": self.now, "body": json.loads(body.model_dump_json()) if isinstance(body, Record) else body}
        )

    def log(self, step, at=None, **values):
        return self.add({"type": "measured", "step": step, "values": values}, at)

    def end(self, status="finished", at=None):
        return self.add({"type": "ended", "status": status, "step": 0}, at)

    def send(self, api, start=0, end=None):
        address = f"/api/v1/streams/{self.uuid}?offset={start}"
        return api.post(address, self.data[start:end], "application/x-ndjson")

    def stored(self, api):
        answer = self.send(api)
        assert (answer.status_code, answer.json().get("offset")) == (200, len(self.data)), answer.json()
        return Run.objects.get(pk=answer.json()["run"])


def curve(run, key="loss"):
    run.refresh_from_db()
    return [pair for points in storage.read(run, [key]).values() for pair in points[["step", "value"]].tolist()]
