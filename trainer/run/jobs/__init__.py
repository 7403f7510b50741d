"""Work beside training a policy. A job has a folder, a config and an event log like a run."""

from typing import Literal

CASES_NAME = "cases.jsonl"  # The stored groups that a survey or a teaching works on.

Survey = Literal["regrade", "order_check", "rubrics"]  # These visit each group once, and train nothing.
Job = Literal["train", "evaluate", "teach", Survey]
