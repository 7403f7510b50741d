"""Codeforces problems as open-r1 publishes them: a statement in parts, with examples and official tests."""

import re
from collections.abc import Sequence

from rankwise.records import IoCase, Task
from trainer.files import Row, RowError
from trainer.tasks.builders import id_of, program
from trainer.tasks.cases import paired_cases, with_examples

FORMAT = "codeforces"
KEYS = frozenset(
    {"description", "input_format", "output_format", "examples", "official_tests", "generated_checker", "input_mode"}
)

_INTERACTIVE = re.compile(r"\bthis (problem |task )?is (an )?interactive\b|^\W*Interaction\W*$", re.I | re.MULTILINE)
_SEVERAL_ANSWERS = re.compile(
    r"(?<!not )(?<!n't )\b(print|output) any\b(?! (extra|additional|other|leading|trailing|spaces?|more|letter)\b)"
    r"|\b((can|may) (be )?(print|output)[^.]{0,60}|(print|output) them) in (any|arbitrary) order"
    r"|\bany (one )?of them (will|would|is|are) (be )?(accepted|considered)",
    re.IGNORECASE,
)


def read_task(row: Row) -> Task:
    if row.text("generated_checker", "").strip():
        raise RowError("a checker program judges its output, and only the listed output can be judged here.")
    examples = paired_cases(row.parsed("examples") or [])[0]
    parts = [
        ("", row.text("title", "")),
        ("", row.text("description")),
        ("Input\n", row.text("input_format", "")),
        ("Output\n", row.text("output_format", "")),
        ("Interaction\n", row.text("interaction_format", "")),
        *(("Example input\n", f"{one.input.rstrip()}\nExample output\n{one.output}") for one in examples),
        ("Note\n", row.text("note", "")),
    ]
    statement = "\n\n".join(heading + text.rstrip() for heading, text in parts if text.strip())
    cases = with_examples(examples, paired_cases(row.parsed("official_tests") or [])[0])
    return contest_program(id_of(row, statement), statement, cases, uses_files=row.text("input_mode", "") == "file")


def contest_program(
    name: str, statement: str, cases: Sequence[IoCase], solution: str = "", *, uses_files: bool
) -> Task:
    """Refuses what a right program could fail."""
    if _INTERACTIVE.search(statement):
        raise RowError("it is interactive, and no judge that answers a program's queries comes with it.")
    if match := _SEVERAL_ANSWERS.search(statement):
        raise RowError(f'it has several right outputs ("{match[0]}"), and only the listed one can be judged here.')
    if uses_files:
        raise RowError("it reads or writes named files, and cases use standard input and output.")
    return program(name, statement, cases, solution=solution).model_copy(update={"any_lines": True})
