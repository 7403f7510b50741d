"""A folder for each task, with its statement, code and tests as plain files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from rankwise.errors import InputError
from trainer.files import Row, Source, limits, read_text
from trainer.files.text import check_row

STATEMENT_NAME, SETTINGS_NAME = "statement.md", "task.json"
PARTS = ("files", "hidden_tests", "visible_tests", "reference")


def task_folders(sources: Sequence[Source]) -> Iterator[tuple[Source, Row]]:
    """Each task's statement, and the task as a row of our own format."""
    folders: dict[PurePosixPath, list[Source]] = {s.place.parent: [] for s in sources if s.place.name == STATEMENT_NAME}
    for source in sources:
        if folder := next((f for f in reversed(source.place.parents) if f in folders), None):
            folders[folder].append(source)
    for folder, members in folders.items():
        if statement := next((one for one in members if one.place == folder / STATEMENT_NAME), None):
            try:
                yield statement, Row.of(1, _fields(folder, statement, members), size=sum(one.size for one in members))
            except (InputError, ValueError, TypeError) as error:
                yield statement, Row(1, fault=f"a file of this task cannot be read. {error}")


def _fields(folder: PurePosixPath, statement: Source, members: Sequence[Source]) -> dict[str, Any]:
    fields: dict[str, Any] = {"id": str(folder) if folder.parts else "task", "statement": read_text(statement).strip()}
    for member in members:
        part, *rest = member.place.relative_to(folder).parts
        if part in PARTS and rest:
            fields.setdefault(part, {})["/".join(rest)] = read_text(member)
        elif part == SETTINGS_NAME:
            check_row(member, 1, len(settings := read_text(member)), limits.weight(settings))
            fields |= json.loads(settings)
    return {"target": next(iter(files))} | fields if len(files := fields.get("files", ())) == 1 else fields
