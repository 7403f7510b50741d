"""The results of verifiers' evaluations: a prompt, a completion and a reward on each row.

The prompt tells the group. Every environment counts its ids from 0, and some versions write them out of step.
"""

from collections.abc import Iterator
from itertools import islice

from trainer.files import Row, Source, read_rows
from trainer.files.sources import ReadWholeError
from trainer.imports.records import NAME_KEYS, Imported, Sample, advantage_in, row_by_row, sample_of
from trainer.imports.transcripts import messages_of, transcript_of

FORMAT = "verifiers"
SAMPLE_ROWS = 300


def fits(row: Row) -> bool:
    return {"prompt", "completion"} <= row.fields.keys()


def read_all(rows: Iterator[Row], source: Source) -> Iterator[Imported]:
    earlier: list[int] = source.memory["prompts"] if source.is_continuation else []
    sample = islice(read_rows(source), SAMPLE_ROWS - len(earlier))
    prompts = source.memory["prompts"] = [*earlier, *(hash(ascii(row.fields.get("prompt"))) for row in sample)]
    by_id = len(set(prompts)) == 1
    if len(set(earlier)) == 1 and not by_id:
        raise ReadWholeError
    return row_by_row(rows, source, lambda row, _: [_read_row(row, by_id)])


def _read_row(row: Row, by_id: bool) -> Sample:
    """Where all rows open alike, as in many games, only the id can tell them apart."""
    messages = [*messages_of(row.require("prompt"), "user"), *messages_of(row.fields.get("completion"), "assistant")]
    task = row.value("example_id", "id") if by_id else None
    return sample_of(
        transcript_of(messages),
        task,
        step=row.number("step"),
        name=row.value(*NAME_KEYS),
        score=row.number("reward"),
        advantage=advantage_in(row),
    )
