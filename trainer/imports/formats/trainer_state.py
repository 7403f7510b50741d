"""The trainer_state.json of TRL and of transformers' Trainer."""

from collections.abc import Iterator

from trainer.files import Row, Source
from trainer.imports.records import Point

FORMAT = "trainer state"


def fits(row: Row) -> bool:
    return "log_history" in row.fields


def read(row: Row, source: Source) -> Iterator[Point]:
    for entry in row.parsed("log_history"):
        for key, value in entry.items():
            if key != "step" and isinstance(value, int | float):
                yield Point(key, int(entry["step"]), float(value))
