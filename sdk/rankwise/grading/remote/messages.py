"""What a ranker and `rankwise serve_evidence` say to each other, as one JSON object on each line.

The service speaks first, with a greeting. Answers then come in any order. Each request names its whole task, so
the service may forget a task, or be started again, at any time.
"""

from typing import Literal

from pydantic import Field

from rankwise.grading.protocol import Facts
from rankwise.records import Files, Group, Record, Task
from rankwise.records.base import Text
from rankwise.settings import GraderConfig

VERSION = 1  # Raise it when either side would misread the other, also for a change to a record below.


class Greeting(Record):
    """Every version can read it."""

    version: int
    error: Text = ""  # Why the service cannot work, such as that no sandbox starts.


class OpenTask(Record):
    kind: Literal["open"] = "open"


class GatherFacts(Record):
    kind: Literal["facts"] = "facts"
    group: Group
    config: GraderConfig


class RunCommand(Record):
    kind: Literal["run"] = "run"
    files: Files
    command: Text
    seconds: float


class RunTests(Record):
    kind: Literal["test"] = "test"
    files: Files


Call = OpenTask | GatherFacts | RunCommand | RunTests


class Request(Record):
    id: int
    task: Task | str  # Text is a row in JSON, of any format that Rankwise reads.
    call: Call = Field(discriminator="kind")


class Answer(Record):
    """It has the one field that its call asks for, or else an error."""

    id: int
    task: Task | None = None
    facts: Facts | None = None
    output: Text = ""
    error: Text = ""
    is_bad_row: bool = False  # The error is that the row is no task.
