"""A request to make tasks from a repository, and what came of it."""

from typing import Literal

from pydantic import Field

from rankwise.records import Record, Task, Text

Origin = Literal["bugs", "history"]
Phase = Literal["fetching", "building", "surveying", "trying"]

MAX_COUNT = 10_000


class MakingRequest(Record):
    """Only `repository` is needed. The last fields mend what could not be found from the project's own files."""

    repository: Text = Field(min_length=1)  # A folder, or a git address without credentials.
    origin: Origin = "bugs"
    count: int = Field(20, ge=1, le=MAX_COUNT)
    seed: int = 0
    commit: Text = ""  # Or a branch or tag. By default, the repository's HEAD.
    test_command: Text = ""
    packages: tuple[Text, ...] = ()


class Rejected(Record):
    candidate: Text  # In words, such as "`<` as `<=` at calc.py:12", or a commit with its subject.
    reason: Text

    @property
    def kind(self) -> str:
        """The reason without its details, for counting."""
        return self.reason.partition(". ")[0].partition(": ")[0].rstrip(".")


class MadeTasks(Record):
    """What there is so far, or at the end."""

    version: Literal[1] = 1
    phase: Phase = "fetching"
    download: Text = ""  # How far the clone has come, while it is fetched.
    remarks: tuple[Text, ...] = ()  # What a person should know, such as the test command that was found.
    tasks: tuple[Task, ...] = ()
    rejected: tuple[Rejected, ...] = ()
