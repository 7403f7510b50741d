"""APPS and TACO: programming problems, tested through standard input or by calling a function."""

from rankwise.records import Task
from trainer.files import Row
from trainer.tasks.builders import first_in_python, id_of, program
from trainer.tasks.cases import paired_cases

FORMAT = "apps"
KEYS = frozenset({"question", "input_output", "solutions", "starter_code", "difficulty"})


def read_task(row: Row) -> Task:
    row.require("input_output")
    statement, start = row.text("question"), row.text("starter_code", "")
    solution = first_in_python(row.texts("solutions"))
    cases, function = paired_cases(row.parsed("input_output") or [], context=f"{start}\n{solution}")
    return program(id_of(row, statement), statement, cases, function, start, solution)
