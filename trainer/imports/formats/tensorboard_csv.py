"""One curve, as TensorBoard downloads it. Only the file's name says which: run-RUN-tag-TAG.csv."""

import re
from collections.abc import Iterator

from rankwise.metrics import ALIASES
from trainer.files import Row, RowError, Source
from trainer.imports.formats.points import time_in
from trainer.imports.records import Point, original_name, whole_step

FORMAT = "tensorboard csv"

_NAME = re.compile(r"run[-_](.*?)[-_,]tag[-_](.+)")
_SLASHED = {name.replace("/", "_"): name for name in (*ALIASES, *ALIASES.values())}  # As a browser saves them.


def fits(row: Row) -> bool:
    return {"wall_time", "step", "value"} <= row.fields.keys()


def read(row: Row, source: Source) -> Iterator[Point]:
    """Newer versions name the file after the run alone, so two files of one name are two curves."""
    stem = source.file_name.rpartition(".")[0] or source.file_name
    run, tag = named.groups() if (named := _NAME.fullmatch(original_name(stem))) else (stem, "")
    step, value, time = row.number("step"), row.number("value"), time_in(row, "wall_time")
    if step is None or value is None or time is None:
        raise RowError('a point needs a "Wall time", a "Step" and a "Value".')
    yield Point(row.text("tag", _SLASHED.get(tag, tag)), whole_step(step), value, time, row.text("run", run))
