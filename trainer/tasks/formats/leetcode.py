"""LeetCodeDataset: a method of Solution. Its `prompt` is no statement, but the code that runs before the solution."""

from rankwise.records import Task
from trainer.files import Row, RowError
from trainer.tasks.asserts import as_test_module
from trainer.tasks.builders import USUAL_IMPORTS, assumed_packages, id_of, unit_tested
from trainer.tasks.python import parse

FORMAT = "leetcode"
KEYS = frozenset(
    {"task_id", "entry_point", "test", "completion", "problem_description", "starter_code", "query", "meta"}
)


def read_task(row: Row) -> Task:
    meta = row.parsed("meta") or {}  # Before version 0.3.1, most fields lie in it.
    statement = row.text("problem_description", "") or meta.get("question_title") or row.text("query", "")
    if not statement.strip():
        raise RowError('no "problem_description" field. Add it.')
    start, solution = row.text("starter_code", "") or meta.get("lang_code") or "", row.text("completion", "")
    parse(prompt := row.text("prompt", ""), '"prompt"')
    prelude = USUAL_IMPORTS + assumed_packages(solution) + prompt
    tests = as_test_module(row.text("test"), '"test"', "", entry=row.text("entry_point").strip(), prelude=prelude)
    return unit_tested(id_of(row, statement), statement, tests, start, solution, prelude=prelude)
