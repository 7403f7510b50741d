import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankwise.errors import StorageError
from rankwise.events import Logged, Measured
from trainer.records.events import Event
from trainer.reporting.event_log import EventLog, read_events
from trainer.run import control


def note(message):
    return Logged(level="info", message=message)


def test_a_torn_last_line_is_not_read_and_the_next_attempt_writes_over_it(tmp_path):
    path = tmp_path / "events.jsonl"
    EventLog(path).write(note("one"))
    path.write_bytes(path.read_bytes() + b'{"version": 1, "num')
    ((_, offset),) = read_events(path)

    EventLog(path).write(note("two"))
    ((event, _),) = read_events(path, offset)
    assert (event.number, event.attempt, event.body.message) == (2, 2, "two")


def test_an_older_attempt_cannot_open_the_log(tmp_path):
    EventLog(tmp_path / "log", attempt=3).write(note("three"))
    with pytest.raises(StorageError, match="attempt 3 has taken over"):
        EventLog(tmp_path / "log", attempt=2)


def test_a_damaged_line_is_named(tmp_path):
    (tmp_path / "log").write_text("not json\n")
    with pytest.raises(StorageError, match="log, byte 0"):
        list(read_events(tmp_path / "log"))


def test_nan_and_infinity_are_valid_json_and_come_back(tmp_path):
    EventLog(tmp_path / "log").write(Measured(step=1, values={"a": math.nan, "b": -math.inf}))
    json.loads((tmp_path / "log").read_text(), parse_constant=pytest.fail)
    ((event, _),) = read_events(tmp_path / "log")
    assert math.isnan(event.body.values["a"])
    assert event.body.values["b"] == -math.inf


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_makes_one_line_that_reads_back(text):
    event = Event(number=1, attempt=1, time=0, body=note(text))
    line = event.model_dump_json()
    assert "\n" not in line
    assert len(Event.model_validate_json(line).body.message) == len(text)


def test_a_halt_binds_one_attempt_and_a_stop_outranks_a_pause(tmp_path):
    for attempt, command in [(1, "pause"), (2, "stop"), (2, "pause")]:
        control.send(tmp_path, control.Request(attempt=attempt, command=command))
    assert [control.requested_halt(tmp_path, attempt) for attempt in (1, 2, 3)] == ["pause", "stop", None]
