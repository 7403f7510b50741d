"""The STEP.jsonl files in verl's rollout_data_dir. Their rows come in no order, and only the prompt tells the group."""

from collections.abc import Iterator

from trainer.files import Row, Source
from trainer.imports.records import NAME_KEYS, Sample, advantage_in, original_name, sample_of
from trainer.imports.transcripts import transcript_of

FORMAT = "verl"


def fits(row: Row) -> bool:
    return {"input", "output"} <= row.fields.keys() and not row.fields.keys().isdisjoint(("score", "step"))


def read(row: Row, source: Source) -> Iterator[Sample]:
    messages = [
        {"role": "user", "content": row.text("input")},
        {"role": "assistant", "content": row.text("output", "")},
    ]
    stem = original_name(source.file_name).partition(".")[0]
    if (step := row.number("step")) is None:
        step = int(stem) if stem.isdecimal() else 0
    score = row.number(row.first("score", "reward"))
    yield sample_of(
        transcript_of(messages), step=step, name=row.value(*NAME_KEYS), score=score, advantage=advantage_in(row)
    )
