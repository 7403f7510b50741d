"""Tables from Weights & Biases with a row for each step: a chart's export, or a run's history.

A chart's columns are "RUN - KEY". Beside each are its __MIN and __MAX, the band that was drawn around it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from rankwise.errors import InputError
from trainer.files import Row, RowError, Source
from trainer.files.rows import field_name
from trainer.imports.formats.points import time_in
from trainer.imports.records import Fault, Imported, Point, row_by_row, whole_step

FORMAT = "w&b export"

_STEP = re.compile(r"(.*[/_.])?(steps?|iter|iteration)")
_BAND = re.compile(r"(.*)__(min|max)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+\u2212]?[\d.,'\s]*\d[\d.,'\s]*(e[-+]?\d+)?%?", re.IGNORECASE)  # However it is spelt.


def fits(row: Row) -> bool:
    curves, others = _chart_columns(tuple(row.raw))
    has_bands = any(map(_BAND.fullmatch, row.raw))
    return "_step" in row.fields or bool(curves and len(others) <= 1 and (has_bands or "step" in row.fields))


@lru_cache(maxsize=8)
def _chart_columns(names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Those of curves, and those that are neither a curve nor its band. In a chart, that leaves only the x axis."""
    given = {name.lower() for name in names}
    bands = {name for name in names if (band := _BAND.fullmatch(name)) and band[1].lower() in given}
    curves, others = list[str](), list[str]()
    for name in filter(field_name, names):
        if name not in bands:
            is_curve = " - " in name or {f"{name.lower()}__min", f"{name.lower()}__max"} <= given
            (curves if is_curve and not _BAND.fullmatch(name) else others).append(name)
    return curves, others


def read_all(rows: Iterator[Row], source: Source) -> Iterator[Imported]:
    return row_by_row(_with_steps(rows, source), source, _points)


def _with_steps(rows: Iterator[Row], source: Source) -> Iterator[Row]:
    for row in rows:
        if not (row.fault or _axis(row) or any(name.endswith(" - _step") for name in row.raw)):
            raise InputError(
                f'{source.name}: no column holds steps. Set the chart\'s x axis to "Step", and export it again.'
            )
        yield row


def _axis(row: Row) -> str:
    """A chart's x axis, or in a history, the trainer's own step before that of W&B, which counts calls to log."""
    names = [field_name(name) for name in row.raw if " - " not in name]
    usual = [name for name in ("train/global_step", "global_step", "step", "_step") if name in names]
    filled = [name for name in usual if row.fields[name] is not None]
    return next(iter(filled or usual or filter(_STEP.fullmatch, names)), "")


def _points(row: Row, source: Source) -> Iterator[Imported]:
    """A run has an empty cell at a step that only other runs have. A history also holds text, tables and images."""
    axis, time = _axis(row), time_in(row, "_timestamp")
    is_history, (curves, others) = "_step" in row.fields, _chart_columns(tuple(row.raw))
    if len(others) > 1 and not is_history:
        raise RowError(f"only the x axis may have another name than RUN - KEY. Found {', '.join(others):.200}.")
    for column in row.raw if is_history else curves:
        run, _, key = (part.strip() for part in column.rpartition(" - "))
        name, cell = field_name(column), row.raw[column]
        if name == axis or (column.startswith("_") if is_history else key == "_step"):
            continue
        try:
            value = row.number(name)
        except RowError:
            if str(cell).strip() and (not is_history or _NUMBER.fullmatch(str(cell))):
                yield Fault(
                    f'{source.name}, line {row.line}: "{column}" must be a number such as 0.5, not {cell!r:.40}.'
                )
            continue
        if value is not None:
            if (step := row.number(axis or field_name(f"{run} - _step"))) is None:
                raise RowError("it has values, but no step.")
            yield Point(column if is_history else key, whole_step(step), value, time, "" if is_history else run)
