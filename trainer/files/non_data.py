"""Recognises the rows that people add to a table and that are not data: totals, and a second header."""

import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache

from rankwise.errors import InputError
from trainer.files.rows import Row, field_name
from trainer.files.sources import ReadWholeError, Source

SECOND_HEADER = "a second header row, not data. Remove it, so that one row names the columns."

_TOTAL = "totals?|totale|totaal|gesamt|summe|suma|somme|итого|всего|合计|总计|合計|합계"
_LABEL = re.compile(
    rf"\W*((?:grand|sub)[ -]?totals?|{_TOTAL}|sum|summary|average|avg|mean|median|overall|all|count)"
    r"(?: ?\(\d* ?[a-z =]+\d*\))?[ :.*]*"
)
_LOOSE_LABEL = re.compile(rf"\D{{0,30}}\b(?:{_TOTAL}|sum)\b[^\d?]{{0,30}}")
_FIGURE = re.compile(r"\W{0,3}\d[\d\s.,':]*(?:e[-+]?\d+)?\W{0,3}[a-z]{0,12}|=.*|\W*|nan|n/a|-?inf")
_UNIT = re.compile(
    r"[-–—:%$€£#]+|\([^\d]{1,30}\)|\[[^\d]{1,30}\]|unnamed: \d+.*|text|str(ing)?|object|(int|float)\d*"
    r"|integer|number|numeric|double|bool(ean)?|json|list|required|optional|units?"
)
_USUAL_NAMES = frozenset(
    {"id", "question", "problem", "prompt", "statement", "task", "description", "answer", "solution", "result"}
    | {"test", "tests", "input", "output", "split", "step", "key", "value", "reward", "score", "messages"}
)


@dataclass(frozen=True)
class _Labelled:
    """A row with a cell such as "Total"."""

    cell: tuple[str, str]  # Its column and its text.
    has_only_figures: bool  # Beside it are only figures.
    rows_summed: int  # How many rows above it add up to its numbers.
    is_certain: bool  # It is a totals row, whatever the other rows hold.


def marking_totals(read: Callable[[], Iterator[Row]], source: Source) -> Iterator[Row]:
    """The rows, with a fault for each that sums up others. Where one may, the table is read a second time."""
    known_as_data: set[tuple[str, str]] = source.memory.setdefault("labels of data", set())

    @cache
    def survey() -> tuple[Counter[tuple[str, str]], set[tuple[str, str]]]:
        """How often each label occurs, and those that stand in a whole row that is no sum."""
        counts, in_data = Counter[tuple[str, str]](), set[tuple[str, str]]()

        def note(row: _Labelled) -> bool:
            counts[row.cell] += 1
            if not (ends_block := row.is_certain or row.rows_summed > 0):
                in_data.add(row.cell)
            return ends_block

        with suppress(InputError):  # The first reading reports it, once it has given the rows before.
            deque(_marked(read(), note), maxlen=0)
        return counts, in_data

    def is_total(row: _Labelled) -> bool:
        if not source.is_continuation:
            if not (verdict := judged_total(row)) and row.has_only_figures:
                known_as_data.add(row.cell)
            return verdict
        if row.has_only_figures and row.cell not in known_as_data:
            raise ReadWholeError
        return row.is_certain

    def judged_total(row: _Labelled) -> bool:
        if row.is_certain or not (row.has_only_figures or row.rows_summed > 1):
            return row.is_certain
        # A curve may be named "total" too. Then the name recurs, in whole rows that are not all sums.
        counts, in_data = survey()
        return counts[row.cell] == 1 or (row.has_only_figures and row.cell not in in_data)

    return _marked(read(), is_total)


def _marked(rows: Iterator[Row], is_total: Callable[[_Labelled], bool]) -> Iterator[Row]:
    sums, count, filled = defaultdict[str, float](float), 0, set[str]()
    for row in rows:
        cells = _cells(row)
        numbers = {name: number for name, cell in cells.items() if (number := _number(cell)) is not None}
        if column := next((name for name, cell in cells.items() if _is_label(cell)), None):
            label, others = cells[column], [cell for name, cell in cells.items() if name != column]
            is_sum = bool(numbers) and all(math.isclose(sums[name], one, rel_tol=1e-4) for name, one in numbers.items())
            has_only_figures = bool(_LABEL.fullmatch(label)) and all(map(_FIGURE.fullmatch, others))
            is_certain = has_only_figures and (bool(filled - cells.keys()) or label.startswith(("sub", "grand")))
            if is_total(_Labelled((column, label), has_only_figures, count if is_sum else 0, is_certain)):
                yield Row(
                    row.line, fault=f'a totals row ("{label}"), not data. Remove it, or if it is data, reword that.'
                )
                sums, count = defaultdict(float), 0
                continue
        for name, number in numbers.items():
            sums[name] += number
        count, filled = count + 1, (filled & cells.keys() if count else set(cells))
        yield row


def is_second_header(names: Sequence[str], cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the row under the header holds other names for the columns, or their units or types."""
    given = {index: cell.strip().lower() for index, cell in enumerate(cells[: len(names)]) if cell.strip()}
    units = [index for index, cell in given.items() if _UNIT.fullmatch(cell)]
    worded = [index for index in given if index not in units]
    if not given or not all(re.fullmatch(r"[^\d?=\n]{1,60}", given[index]) for index in worded):
        return False
    named = [index for index in worded if _names_a_column(given[index], names[index])]
    if len(given) > 1 and len(named) == len(worded):
        return True
    # Words above a column of numbers. One alone may be a real answer, such as "Paris".
    odd = [index for index, cell in given.items() if _number(cell) is None and _holds_numbers(index, below)]
    is_terse = all(" " not in given[index] for index in worded)
    return len(odd) > 1 or (len(odd) == 1 and (is_terse or odd[0] in units + named))


def names_better(upper: Sequence[str], lower: Sequence[str]) -> bool:
    """Of two header rows, whether the lower names the columns, and the upper only groups them."""
    if any(_UNIT.fullmatch(cell.strip().lower()) and cell.strip().lower() != "text" for cell in lower):
        return False
    above, under = ({field_name(cell) for cell in row} - {""} for row in (upper, lower))
    return (len(under), len(under & _USUAL_NAMES)) > (len(above), len(above & _USUAL_NAMES))


def _names_a_column(cell: str, name: str) -> bool:
    words = re.findall(r"[^\W_]+", cell)
    return len(words) <= 4 and not (_USUAL_NAMES | set(field_name(name).split("_"))).isdisjoint(words)


def _holds_numbers(index: int, rows: Sequence[Sequence[str]]) -> bool:
    cells = [row[index] for row in rows if index < len(row) and row[index].strip()]
    return len(cells) > 1 and all(_number(cell) is not None for cell in cells)


def _cells(row: Row) -> dict[str, str]:
    """The filled cells, in lower case. A long text or a list gets a stand-in, which is no label or figure."""
    return {
        name: str(value).strip().lower() if _is_short(value) else "long text"
        for name, value in row.fields.items()
        if value not in (None, "")
    }


def _is_short(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and len(value) < 70)


def _is_label(cell: str) -> bool:
    return not cell[:1].isdigit() and _is_worded_as_label(cell)


@lru_cache(maxsize=4096)  # The names of curves recur in every row.
def _is_worded_as_label(cell: str) -> bool:
    return bool(_LABEL.fullmatch(cell) or _LOOSE_LABEL.fullmatch(cell))


def _number(cell: str) -> float | None:
    """Only to compare sums, so a comma is taken for whichever it more likely is."""
    try:
        return float(re.sub(r",(?=\d{3}\b)", "", cell).replace(",", ".") if "," in cell else cell)
    except ValueError:
        return None
