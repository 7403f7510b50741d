"""The packages that a task with given tests needs."""

from rankwise.records import Task
from trainer.environments.packages import requirements_of


def needs(tests="", statement="Mend it.", **fields):
    fields = {"files": {"calc.py": ""}, "reference": {"calc.py": "x = 1\n"}} | fields
    return requirements_of(Task(id="t", statement=statement, hidden_tests={"test_it.py": tests}, **fields))
