"""LiveCodeBench: contest problems with public cases, which the agent may run, and private ones."""

from rankwise.records import Task
from trainer.files import Row, RowError
from trainer.tasks.builders import id_of, program
from trainer.tasks.cases import decoded, function_name, paired_cases, with_examples

FORMAT = "livecodebench"
KEYS = frozenset({"question_content", "public_test_cases", "private_test_cases", "question_id", "starter_code"})


def read_task(row: Row) -> Task:
    statement, public = row.text("question_content"), row.parsed("public_test_cases") or []
    if not isinstance(private := decoded(row.fields.get("private_test_cases") or []), list):
        raise RowError('"private_test_cases" is neither JSON nor packed as LiveCodeBench packs it.')
    cases, function = paired_cases([*public, *private], function_name(row.fields))
    cases = with_examples(cases[: len(public)], cases)
    return program(id_of(row, statement), statement, cases, function, row.text("starter_code", ""))
