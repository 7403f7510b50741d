"""The formats of other tools' files. To add one, write a module here, and name it below. The module offers:

- `FORMAT`, the name that people see.
- `fits(row)`, which says whether a file that has this row is in the format.
- `read(row, source)`, which yields the rollouts or points of one row, and raises RowError for a bad row. Where rows
  depend on each other, it offers `read_all(rows, source)` instead, which raises InputError if the rest is lost.
  A growing file comes in parts, so `read_all` keeps what later rows need in `source.memory`, or raises ReadWholeError.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import chain, islice
from types import ModuleType

from rankwise.errors import InputError
from trainer.files import Row, Source, read_rows
from trainer.imports.formats import inspect_logs, tensorboard
from trainer.imports.records import Imported, row_by_row

# The first format that fits one of a file's first rows reads the file.
MODULES = [
    "verifiers_traces",
    "rankwise",
    "inspect_logs",
    "nemo_gym",
    "atif",
    "swe_agent",
    "mini_swe_agent",
    "chat",
    "trl_completions",
    "verifiers",
    "verl_dumps",
    "harbor",
    "trainer_state",
    "points",
    "tensorboard_csv",
    "wandb_exports",
    "swe_reports",
]
SAMPLE_ROWS, MAX_SAMPLE_ROWS = 5, 1000  # The second counts faulty rows too.

_DATA_FILE = re.compile(r".*(\.(jsonl?|ndjson|traj|parquet|csv|tsv|eval)|tfevents.*)", re.IGNORECASE)
_RUN_FILES = ("control.jsonl", "cases.jsonl")  # These lie in our own runs' folders, and hold no results.

RowReader = Callable[[Row, Source], Iterable[Imported]]


class ForeignFileError(InputError):
    """A file holds neither rollouts nor curves."""


def open_source(source: Source) -> tuple[str, Iterator[Imported]]:
    """The name of a file's format, and what the file holds. Both the call and the iterator may raise InputError."""
    if not is_data_file(source):
        raise ForeignFileError(f"{source.name}: not a file of rollouts or curves.")
    module = source.memory["format"] if source.is_continuation else None
    if module is tensorboard or (not module and tensorboard.fits(source)):  # This format and the next have no rows.
        source.memory["format"] = tensorboard
        return tensorboard.FORMAT, tensorboard.read(source)
    if module:
        return _read_as(module, read_rows(source), source)
    if inspect_logs.is_archive(source):
        return inspect_logs.FORMAT, inspect_logs.read_archive(source)
    rows, sample = read_rows(source), []
    modules = [import_module(f"{__name__}.{name}") for name in MODULES]
    for row in rows:
        sample.append(row)
        if module := next((one for one in modules if not row.fault and one.fits(row)), None):
            source.memory["format"] = module
            return _read_as(module, chain(sample, rows), source)
        if sum(not row.fault for row in sample) >= SAMPLE_ROWS or len(sample) > MAX_SAMPLE_ROWS:
            break
    if not sample:
        raise ForeignFileError(f"{source.name}: holds no rollouts.")
    if not (objects := [row for row in sample if not row.fault]):
        raise InputError(f"{source.name}, line {sample[0].line}: {sample[0].fault}")
    fields = ", ".join(islice(objects[0].raw, 12)) or "(none)"
    raise ForeignFileError(
        f'{source.name}: not a known format of rollouts or curves. Found the fields {fields}. Rows need "messages".'
    )


def is_data_file(source: Source) -> bool:
    """Whether it is worth a look. A file that a person has named always is."""
    return not source.was_found or (bool(_DATA_FILE.fullmatch(source.file_name)) and source.file_name not in _RUN_FILES)


def row_reader_of(source: Source) -> RowReader | None:
    """The `read` of a file that `open_source` has opened, if it is made of rows that do not depend on each other."""
    module = source.memory.get("format")
    return None if module is tensorboard else getattr(module, "read", None)


def _read_as(module: ModuleType, rows: Iterator[Row], source: Source) -> tuple[str, Iterator[Imported]]:
    has_read_all = hasattr(module, "read_all")
    return module.FORMAT, module.read_all(rows, source) if has_read_all else row_by_row(rows, source, module.read)
