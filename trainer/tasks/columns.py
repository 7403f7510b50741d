"""Any other table, once a person has said which of its columns holds what."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rankwise.errors import InputError
from rankwise.records import Task
from trainer.files import Row, RowError
from trainer.files.rows import field_name
from trainer.tasks.asserts import as_test_module
from trainer.tasks.builders import id_of, program, unit_tested
from trainer.tasks.cases import paired_cases
from trainer.tasks.formats.questions import question

ROLES = {
    "statement": "What the model is asked.",
    "answer": "The right answer, for a question.",
    "tests": "Python asserts or test functions, as text or as a list, for code.",
    "inputs": "Standard input, or a list of them, for a program.",
    "outputs": "The right output for each input.",
    "start": "The code that the model starts from.",
    "solution": "Code that is known to pass.",
    "id": "Each task's name. Without it, one is made from the statement.",
    "split": 'Where it says "test", "validation" or "dev", the task is held out.',
}
_USUAL_NAMES = {"statement": ("prompt", "question", "problem", "instruction"), "tests": ("test", "asserts")}
_HELD_OUT_SPLITS = ("test", "validation", "valid", "val", "dev", "eval", "held_out", "heldout", "holdout")


@dataclass
class Columns:
    """A `TaskFormat` that a person defines."""

    columns: Mapping[str, str]  # By role.
    FORMAT = "table"
    KEYS = frozenset[str]()

    def __post_init__(self) -> None:
        roles = self.columns.keys()
        if unknown := roles - ROLES.keys():
            raise InputError(f'No column can be "{min(unknown)}". It can be: {", ".join(ROLES)}.')
        if "statement" not in roles:
            raise InputError("Choose the column that holds the statement.")
        if roles & {"answer", "tests", "inputs", "outputs"} not in ({"answer"}, {"tests"}, {"inputs", "outputs"}):
            raise InputError("Choose one thing that decides a pass: an answer, tests, or inputs with outputs.")

    def read_task(self, row: Row) -> Task:
        names = {role: field_name(column) for role, column in self.columns.items()}
        for role in names.keys() - {"start", "solution", "split"}:
            if row.fields.get(names[role]) is None:
                raise RowError(f'the column "{self.columns[role]}" is empty or missing. Found: {", ".join(row.raw)}.')
        own = Row.of(row.line, {role: row.fields.get(name) for role, name in names.items()})
        statement, start, solution = own.text("statement"), own.text("start", ""), own.text("solution", "")
        name = id_of(own, statement)
        if "answer" in names:
            task = question(name, statement, own.fields["answer"])
        elif "inputs" in names:
            lists = {key: _as_list(own, key) for key in ("inputs", "outputs")}
            task = program(name, statement, *paired_cases(lists), start, solution)
        else:
            tests = "\n".join(own.texts("tests")) if isinstance(own.parsed("tests"), list) else own.text("tests")
            module = as_test_module(tests, "the tests", solution, statement=f"{statement}\n{start}")
            task = unit_tested(name, statement, module, start, solution)
        return task.model_copy(update={"held_out": is_held_out(str(own.fields.get("split")))})


def _as_list(row: Row, key: str) -> list[object]:
    return value if isinstance(value := row.parsed(key), list) else [row.fields[key]]


def is_held_out(split: str) -> bool:
    return split.strip().lower() in _HELD_OUT_SPLITS


def guess(role: str, columns: Iterable[str]) -> str | None:
    """The column that a form offers first."""
    return next((column for column in columns if field_name(column) in (role, *_USUAL_NAMES.get(role, ()))), None)


def parse_columns(pairs: Iterable[str]) -> dict[str, str]:
    """The columns by role, from texts such as "statement=Prompt"."""
    return {role.strip().lower(): column for role, _, column in (pair.partition("=") for pair in pairs)}
