"""A table with one row for each point of a curve, as the export curves.csv is."""

from collections.abc import Iterator

from rankwise.errors import InputError
from trainer.files import Row, RowError, Source
from trainer.files.spreadsheets import text_of_cell
from trainer.imports.records import Imported, Point, row_by_row, whole_step

FORMAT = "table of points"


def fits(row: Row) -> bool:
    return {"key", "step", "value"} <= row.fields.keys()


def read_all(rows: Iterator[Row], source: Source) -> Iterator[Imported]:
    return row_by_row(_of_one_run(rows, source), source, lambda row, _: [_point(row)])


def _of_one_run(rows: Iterator[Row], source: Source) -> Iterator[Row]:
    """Stops at a second run, whose points would overwrite those of the first."""
    for row in rows:
        run = row.value("run_id", "run")
        if run and _is_point(row) and run != source.memory.setdefault("run", run):
            raise InputError(f"{source.name}, line {row.line}: a second run begins. Import each run by itself.")
        yield row


def _is_point(row: Row) -> bool:
    try:
        return bool(_point(row))
    except InputError:
        return False


def _point(row: Row) -> Point:
    key, step, value = row.text("key").strip(), row.number("step"), row.number("value")
    if not key or step is None or value is None:
        raise RowError('a point needs a "key", a "step" and a "value".')
    return Point(text_of_cell(key), whole_step(step), value, time_in(row, "time"))


def time_in(row: Row, key: str) -> float | None:
    if (time := row.number(key)) is not None and not 0 <= time < 1e11:
        raise RowError(f'"{key}" must be in seconds since 1970, not {time}.')
    return time
