"""Builds the tasks that several formats share: a program with cases, and code with unit tests."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rankwise.records import IoCase, Task
from trainer.files import Row, RowError
from trainer.tasks.python import is_python_3

SOLUTION, HIDDEN_TESTS = "solution.py", "test_hidden.py"
# What LeetCode and the harnesses of contest sets import for a solution. Of two names alike, the later wins.
USUAL_IMPORTS = """\
from typing import *
from string import *
from operator import *
from math import *
from bisect import *
from heapq import *
from itertools import *
from functools import *
from collections import *
from copy import deepcopy
from random import choice, randint, randrange, shuffle
from sys import maxsize, stdin, stdout
import bisect, collections, copy, datetime, functools, heapq, io, itertools, json, math, operator, random, re
import string, sys, typing
"""

_SORTED_CONTAINERS = "from sortedcontainers import SortedDict, SortedList, SortedSet\n"
_ID_KEYS = ("id", "task_id", "problem_id", "question_id", "unique_id", "instance_id")
_FENCED = re.compile(r"\s*```\w*\n(.*?)```\s*", re.DOTALL)


def id_of(row: Row, statement: str) -> str:
    """A row without an id is named after its statement, so that its name survives any reordering."""
    if row.fields.get(key := row.first(*_ID_KEYS)) is not None:
        return row.identifier(key)
    return hashlib.sha256(statement.encode(errors="replace")).hexdigest()[:10]


def program(
    name: str, statement: str, cases: Sequence[IoCase], function: str = "", start: str = "", solution: str = ""
) -> Task:
    if not cases:
        raise RowError("it has no test case. Give at least one input with its output.")
    how = f"Write {function}." if function else "Read from standard input, and write to standard output."
    return Task(
        id=name,
        statement=f"{statement.strip()}\n\n{how}",
        files={SOLUTION: start},
        target=SOLUTION,
        reference={SOLUTION: solution} if solution else None,
        cases=tuple(cases),
        function=function,
        prelude=assumed_packages(solution),
    )


def unit_tested(name: str, statement: str, tests: str, start: str = "", solution: str = "", **fields: Any) -> Task:
    """`tests` is a whole module, and `fields` are further fields of the task."""
    return Task(
        id=name,
        statement=statement.strip(),
        files={SOLUTION: start},
        target=SOLUTION,
        hidden_tests={HIDDEN_TESTS: tests},
        reference={SOLUTION: solution} if solution else None,
        **fields,
    )


def assumed_packages(solution: str) -> str:
    """LeetCode also imports sortedcontainers. Only a task that needs it waits for it to be installed."""
    return _SORTED_CONTAINERS if re.search(r"\bSorted(List|Dict|Set)\(", solution) else ""


def first_in_python(solutions: Iterable[str]) -> str:
    """The first solution that today's Python can run, or "". Sets mix in other languages and Python 2."""
    unfenced = (match[1] if (match := _FENCED.fullmatch(text)) else text for text in solutions)
    return next((code for code in unfenced if code.strip() and is_python_3(code)), "")
