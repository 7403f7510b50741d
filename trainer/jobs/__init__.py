"""Work on stored groups. A job has a folder, a config and an event log like a run, and the groups in a file."""

from typing import Literal

CASES_NAME = "cases.jsonl"

Survey = Literal["regrade", "order_check", "rubrics"]  # These visit each group once, and train nothing.
Job = Literal["train", "teach", Survey]
