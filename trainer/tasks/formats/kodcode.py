"""KodCode: a question with a solution, and tests for pytest or cases of standard input."""

from rankwise.records import Task
from trainer.files import Row
from trainer.tasks.asserts import solution_names
from trainer.tasks.builders import HIDDEN_TESTS, SOLUTION
from trainer.tasks.formats import problems
from trainer.tasks.python import signatures

FORMAT = "kodcode"
KEYS = frozenset({"question", "solution", "test", "test_code", "test_info", "question_id", "subset", "style"})


def read_task(row: Row) -> Task:
    """Most questions do not say what the tests call, so the statement gets the solution's signatures."""
    task = problems.read_task(row)
    if not task.hidden_tests:
        return task
    if task.reference:
        lines = signatures(task.reference[SOLUTION], solution_names(task.hidden_tests[HIDDEN_TESTS]))
    else:
        lines = [function["function_declaration"] for function in row.parsed("test_info") or []]
    if all(line.strip().partition("(")[0].removesuffix(":") in task.statement for line in lines):
        return task
    return task.model_copy(update={"statement": "\n".join([task.statement, "", "Define:", *lines])})
