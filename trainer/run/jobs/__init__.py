"""The trainer's work besides training a policy. Like a run, a job has a folder, a config and an event log."""

from typing import Literal

CASES_NAME = "cases.jsonl"  # The stored groups that a grading job or a teaching works on.

GradingJob = Literal["regrade", "order_check", "rubrics"]  # These visit each group once, and train nothing.
Job = Literal["train", "evaluate", "export", "teach", GradingJob]
