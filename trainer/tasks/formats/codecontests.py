"""CodeContests: contest problems with public, private and generated tests, and solutions in several languages."""

from rankwise.records import Task
from trainer.files import Row
from trainer.tasks.builders import first_in_python, id_of
from trainer.tasks.cases import paired_cases, with_examples
from trainer.tasks.formats.codeforces import contest_program

FORMAT = "codecontests"
KEYS = frozenset({"name", "description", "public_tests", "private_tests", "generated_tests", "solutions"})

_PYTHON_3 = ("3", "3.0", "python3")  # 1 and "python" are Python 2, whose division differs even where it compiles.


def read_task(row: Row) -> Task:
    statement = row.text("description")
    public, private, generated = (
        paired_cases(row.parsed(f"{kind}_tests") or [])[0] for kind in ("public", "private", "generated")
    )
    return contest_program(
        row.identifier("name") if row.fields.get("name") else id_of(row, statement),
        statement,
        with_examples(public, private + generated),
        _solution(row),
        uses_files=bool(row.text("input_file", "") or row.text("output_file", "")),
    )


def _solution(row: Row) -> str:
    solutions = row.parsed("solutions") or []
    if isinstance(solutions, dict):
        pairs = list(zip(solutions["language"], solutions["solution"], strict=True))
    else:
        pairs = [(3, one) if isinstance(one, str) else (one["language"], one["solution"]) for one in solutions]
    return first_in_python(code.replace("\r\n", "\n") for language, code in pairs if str(language).lower() in _PYTHON_3)
