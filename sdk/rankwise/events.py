"""The events that any trainer reports. Our own has more, in `trainer.records.events`."""

from typing import Literal

from rankwise.records import Credit, Group, Record, Text, Verdict

Use = Literal["trained", "dropped", "evaluation", "imported"]


class Logged(Record):
    type: Literal["logged"] = "logged"
    level: Literal["info", "warning", "error"]
    message: Text


class Measured(Record):
    """Points of curves. Keys under `warm_start/` count supervised updates; all others count RL updates."""

    type: Literal["measured"] = "measured"
    step: int
    values: dict[Text, float]


class GroupFinished(Record):
    type: Literal["group"] = "group"
    step: int
    use: Use
    group: Group
    verdict: Verdict | None = None
    credit: Credit | None = None  # What was trained on. None in an evaluation.
    shadow: Credit | None = None  # What GAGAR would have given, where another trainer kept its own advantages.


class Ended(Record):
    type: Literal["ended"] = "ended"
    status: Literal["finished", "paused", "stopped", "failed"]
    step: int
    cause: Text = ""  # For a failure, or a pause that nobody asked for, in plain words.
    traceback: Text = ""  # Only for a failure that nobody foresaw.
