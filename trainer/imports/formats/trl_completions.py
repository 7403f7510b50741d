"""TRL's completions files. Its reward functions and whatever they logged each have a column, and nothing says which."""

from collections.abc import Iterator

from trainer.files import Row, RowError, Source
from trainer.imports.records import NAME_KEYS, Columns, Sample, finite, sample_of
from trainer.imports.transcripts import messages_of, transcript_of

FORMAT = "trl"
KEYS = frozenset({"step", "prompt", "completion", "advantage"})

_LOGGED_BY_TRL = ("solution", "gold_parsed", "answer_parsed")


def fits(row: Row) -> bool:
    return row.fields.keys() >= KEYS


def read(row: Row, source: Source) -> Iterator[Sample]:
    """The sample has no reward yet: `reward_columns.py` works that out once all files are read."""
    messages = [*messages_of(row.require("prompt"), "user"), *messages_of(row.fields["completion"], "assistant")]
    sample = sample_of(
        transcript_of(messages), step=row.number("step"), name=row.value(*NAME_KEYS), advantage=row.number("advantage")
    )
    yield sample.model_copy(update={"columns": _columns(row)})


def _columns(row: Row) -> Columns:
    """TRL writes rewards as floats, before the logged columns. A function that does not apply gives None or NaN."""
    values: dict[str, float | None] = {}
    logged, texts = list[str](), list[str]()
    is_typed = not isinstance(row.fields["advantage"], str)
    for key, cell in row.fields.items():
        if key in KEYS or key in NAME_KEYS:
            continue
        try:
            values[key] = finite(row.number(key))
        except RowError:
            if "reward" in key and not isinstance(cell, dict | list) and not any(map(str.isalpha, str(cell))):
                raise
            texts.append(key)
            continue
        is_float = isinstance(cell, float | None) if is_typed else not str(cell).isdecimal()
        if key in _LOGGED_BY_TRL or ("reward" not in key and (texts or not is_float)):
            logged.append(key)
    return Columns(values=values, logged=tuple(logged), texts=tuple(texts), advantage=finite(row.number("advantage")))
