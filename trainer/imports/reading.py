"""Finds a file's format, and reads it."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from rankwise.errors import InputError
from trainer.files import Source, read_rows
from trainer.imports import (
    atif,
    chat,
    harbor,
    inspect_logs,
    mini_swe_agent,
    nemo_gym,
    points,
    rankwise,
    swe_agent,
    swe_reports,
    tensorboard,
    tensorboard_csv,
    trainer_state,
    trl_completions,
    verifiers,
    verifiers_traces,
    verl_dumps,
    wandb_exports,
)
from trainer.imports.pieces import Piece, Reader

# The first that fits reads the file.
READERS: tuple[Reader, ...] = (
    verifiers_traces,
    rankwise,
    inspect_logs,
    nemo_gym,
    atif,
    swe_agent,
    mini_swe_agent,
    chat,
    trl_completions,
    verifiers,
    verl_dumps,
    harbor,
    trainer_state,
    points,
    tensorboard_csv,
    wandb_exports,
    swe_reports,
)
SAMPLE_ROWS = 5

_DATA = re.compile(r".*(\.(jsonl?|ndjson|traj|parquet|csv|tsv|eval)|tfevents.*)", re.IGNORECASE)
_OURS = ("control.jsonl", "cases.jsonl")


class ForeignFileError(InputError):
    """A file holds neither rollouts nor curves."""


def open_source(source: Source) -> tuple[str, Iterator[Piece]]:
    """The name of its format, and its pieces. Either may raise InputError."""
    if source.was_found and (not _DATA.fullmatch(source.file_name) or source.file_name in _OURS):
        raise ForeignFileError(f"{source.name}: not a file of rollouts or curves.")
    if tensorboard.fits(source):
        return tensorboard.FORMAT, tensorboard.read(source)
    if inspect_logs.is_archive(source):
        return inspect_logs.FORMAT, inspect_logs.read_archive(source)
    rows = read_rows(source)
    sample = []
    for row in rows:
        sample.append(row)
        if reader := next((reader for reader in READERS if not row.fault and reader.fits(row)), None):
            return reader.FORMAT, reader.read(chain(sample, rows), source)
        if sum(not row.fault for row in sample) >= SAMPLE_ROWS or len(sample) > 1000:
            break
    if not sample:
        raise ForeignFileError(f"{source.name}: holds no rollouts.")
    if not (objects := [row for row in sample if not row.fault]):
        raise InputError(f"{source.name}, line {sample[0].line}: {sample[0].fault}")
    fields = ", ".join(islice(objects[0].raw, 12)) or "(none)"
    raise ForeignFileError(
        f'{source.name}: not a known format of rollouts or curves. Found the fields {fields}. Rows need "messages".'
    )
