"""Turns a counterexample into a hidden test of its task. Nothing is run here: the check of the task set does that."""

import ast
import hashlib
import posixpath
import re
from dataclasses import dataclass
from typing import Self

from rankwise.errors import InputError
from rankwise.records import Counterexample, IoCase, Task
from trainer.files import RowError
from trainer.tasks.paths import is_safe_path
from trainer.tasks.python import as_function, free_names, is_test, parse, top_level

_PATCHED_MODULE = re.compile(r"(?m)^\+\+\+ b/(\S+\.py)")
_NAMED_MODULE = re.compile(r"[\w./-]+\.py\b")


@dataclass(frozen=True)
class AddedTest:
    """A module of its own, so that its imports clash with no other test's. For a task with cases, one more case."""

    key: str  # The same for counterexamples with the same input.
    body: str | IoCase

    @classmethod
    def of(cls, counterexample: Counterexample, task: Task) -> Self:
        """Raises InputError where this task cannot take it."""
        if task.verifier:
            raise InputError("A plug-in decides whether this task passes, so a hidden test would not count.")
        if task.harbor:
            raise InputError("Its own script decides whether a Harbor task passes, so a hidden test would not count.")
        if task.cases and (case := counterexample.case):
            return cls(_digest(_input_of(case)), IoCase(input=case.input, output=case.output))
        if task.cases or task.answer is not None or not counterexample.assertion:
            raise InputError("The grader could not write it as a test of this task.")
        try:
            given = "\n".join([*sorted(counterexample.imports), *counterexample.steps, counterexample.expression])
            return cls(_digest(given), _module(counterexample))
        except RowError as error:
            raise InputError(f"It cannot become a test, since {error}") from None

    def is_in(self, task: Task) -> bool:
        """Raises InputError where the task tests this input otherwise, since no patch might pass both tests."""
        if isinstance(self.body, IoCase):
            others = [case.output for case in task.cases if _input_of(case) == _input_of(self.body)]
            same = any(output.split() == self.body.output.split() for output in others)
        else:
            others = [text for path, text in task.hidden_tests.items() if self._is_at(path)]
            same = self.body in others
        if others and not same:
            raise InputError("The task already has a test of this input, which expects something else.")
        return same

    def added_to(self, task: Task) -> Task:
        if isinstance(self.body, IoCase):
            return task.model_copy(update={"cases": (*task.cases, self.body)})
        path = posixpath.join(_test_folder(task), self._file_name)
        return task.model_copy(update={"hidden_tests": task.hidden_tests | {path: self.body}})

    def removed_from(self, task: Task) -> Task:
        cases = tuple(case for case in task.cases if case != self.body)
        tests = {path: text for path, text in task.hidden_tests.items() if not self._is_at(path)}
        return task.model_copy(update={"cases": cases, "hidden_tests": tests})

    @property
    def _file_name(self) -> str:
        return f"test_counterexample_{self.key}.py"

    def _is_at(self, path: str) -> bool:
        return posixpath.basename(path) == self._file_name


def _module(counterexample: Counterexample) -> str:
    """The module is written from a syntax tree, since indenting the text would change a string of several lines."""
    imports = ast.unparse(parse("\n".join(sorted(counterexample.imports)), "an import"))
    body = parse("\n".join([*counterexample.steps, counterexample.assertion]), "its code")
    source = f"{imports}\n\n\n{as_function('test_counterexample', body)}\n".lstrip()
    free_names(source)  # Refuses what only a module may hold, such as `import *` among the steps.
    return source


def _test_folder(task: Task) -> str:
    """The folder of the tests that decide the task, so that the new test's imports resolve as theirs do."""
    paths = [path for path, text in task.hidden_tests.items() if any(map(is_test, top_level(text)))]
    paths += task.hidden_tests
    if repo := task.repo:
        paths += [test.partition("::")[0] for test in repo.fail_to_pass]
        paths += _PATCHED_MODULE.findall(repo.test_patch)
        paths += map(posixpath.normpath, _NAMED_MODULE.findall(repo.test_command))
    return next((posixpath.dirname(path) for path in paths if path.endswith(".py") and is_safe_path(path)), "")


def _input_of(case: IoCase) -> str:
    return case.input.replace("\r\n", "\n").removesuffix("\n")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
