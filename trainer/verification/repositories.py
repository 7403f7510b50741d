"""Runs a repository's own test command on a clean copy, with the task's tests and their settings put back."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from rankwise.errors import WorkspaceError
from rankwise.layouts import is_setting, is_test_file, lies_among_tests
from rankwise.records import Files, Repo
from trainer.environments.checkouts import Checkout
from trainer.environments.layouts import DOCTEST, files_named_in, scripts_of
from trainer.environments.task_environment import TaskEnvironment
from trainer.environments.workspace import Workspace
from trainer.verification.commands import run_test_command
from trainer.verification.control import COMMAND
from trainer.verification.criteria import PassCriteria
from trainer.verification.reports import MAX_REPORT_BYTES, Report
from trainer.verification.restoring import merged, restored

_REPORTING_RUNNER = re.compile(r"\b(pytest|unittest)\b")
_NAMED_FILES = 5


class RepositoryTests:
    def __init__(self, site: TaskEnvironment, repo: Repo, checkout: Checkout) -> None:
        self._site, self._repo, self._checkout = site, repo, checkout
        self._right = site.solved or checkout.files
        self._solved = {*(checkout.solution or ()), *checkout.removed}
        needs_results = bool(repo.fail_to_pass or repo.pass_to_pass or _REPORTING_RUNNER.search(repo.test_command))
        self.criteria = PassCriteria(repo.fail_to_pass, repo.pass_to_pass, needs_results)

    @cached_property
    def sources(self) -> Files:
        scripts = {path: self._right[path] for path in self._scripts if path in self._right}
        brought = {path: self._right[path] for path in self._solved & self._right.keys() if self._is_brought(path)}
        tests = scripts | brought | self._with_doctests | self._checkout.tests
        return {COMMAND: self._repo.test_command} | {
            path: text for path, text in tests.items() if not is_setting(path) or path in scripts
        }

    def run(self, files: Files, altered: Files, fetch: str = "") -> Report:
        with self.workspace(files, altered) as workspace:
            report = run_test_command(workspace, (self.sources | altered)[COMMAND], self._repo.test_seconds)
            return replace(report, fetched=workspace.read_if_there(fetch, MAX_REPORT_BYTES))

    @contextmanager
    def workspace(self, files: Files, altered: Files) -> Iterator[Workspace]:
        """Every source is written afresh, so that no file's time tells a control run from the first."""
        checkout, sources = self._checkout, self.sources | altered
        del sources[COMMAND]
        for path, text in self._with_doctests.items():
            if not _examples(text) & _examples(self._right.get(path, "")) <= _examples(files.get(path, "")):
                raise WorkspaceError(f"{path}: the patch changes a doctest, and doctests decide this task")
        for path in filter(self._holds_code, sources.keys() & files.keys() & checkout.files.keys()):
            sources[path] = merged(checkout.files[path], files[path], sources[path])
        with self._site.workspace(restored(files, checkout.files, self._right, self._is_protected)) as workspace:
            workspace.make_room(checkout.test_paths)
            workspace.overlay(checkout.tests_folder)
            for path, text in sources.items():
                workspace.write(path, text)
            yield workspace

    def output(self, files: Files, report: Report, verdict: str) -> str:
        """It names the changes that were undone, since a failure may come of that."""
        start = self._checkout.files
        changed = (path for path in files if files[path] not in (start.get(path), self._right.get(path)))
        if undone := sorted(filter(self._is_protected, changed))[:_NAMED_FILES]:
            return f"Changes to tests and their settings do not count: {', '.join(undone)}\n\n{verdict}"
        return verdict

    @cached_property
    def _with_doctests(self) -> Files:
        """The modules to work on whose own examples the command runs."""
        command, start = self._repo.test_command, self._checkout.files
        if "doctest" not in command:
            return {}
        named = {*files_named_in(" ".join([command, *self._repo.fail_to_pass]), start), *self._solved}
        modules = [path for path in named & start.keys() if path.endswith(".py") and not self._is_protected(path)]
        return {path: start[path] for path in sorted(modules) if DOCTEST.search(start[path])}

    @cached_property
    def _scripts(self) -> set[str]:
        """One that the right solution changes is the program under test."""
        return scripts_of(self._repo.test_command, self._right | self._checkout.tests) - self._solved

    def _is_protected(self, path: str) -> bool:
        """Where the right solution changes nothing but settings, they are the work."""
        if path not in self._solved:
            return is_test_file(path) or lies_among_tests(path) or is_setting(path) or path in self._scripts
        return self._is_brought(path) or (is_setting(path) and not all(map(is_setting, self._solved)))

    def _is_brought(self, path: str) -> bool:
        """A test that comes with the right solution, as in a commit that was not split into two patches."""
        return is_test_file(path) and not self._repo.test_patch and not all(map(is_test_file, self._solved))

    def _holds_code(self, path: str) -> bool:
        """As a Rust file does, beside its tests."""
        return not self._is_protected(path) and (
            path in self._solved or path in self._with_doctests or path.endswith(".rs")
        )


def _examples(source: str) -> set[str]:
    return {" ".join(example[0].split()) for example in DOCTEST.finditer(source)}
