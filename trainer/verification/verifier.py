"""Decides whether a patch passes, in the way that its task asks for. `files` is always the whole repository."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from rankwise.errors import TrainingError, WorkspaceError
from rankwise.records import ANSWER_FILE, Files
from trainer import plugins
from trainer.environments.task_environment import TaskEnvironment
from trainer.verification import TestRun
from trainer.verification.added_tests import AddedTests, combined
from trainer.verification.answers import check_answer
from trainer.verification.cases import run_cases
from trainer.verification.control import Control
from trainer.verification.criteria import PassCriteria
from trainer.verification.harbor import HarborTests
from trainer.verification.reports import Report
from trainer.verification.repositories import RepositoryTests
from trainer.verification.unit_tests import UnitTests


class Suite(Protocol):
    """Tests that run in the same process as the tested code, and so need a control."""

    @property
    def sources(self) -> Files:
        """What a control may alter."""

    @property
    def criteria(self) -> PassCriteria:
        """What the task itself asks of a pass, before calibration."""

    def run(self, files: Files, altered: Files, fetch: str = "") -> Report:
        """`altered` replaces some of the sources, and `fetch` names a file to bring back. Raises WorkspaceError."""

    def output(self, files: Files, report: Report, verdict: str) -> str:
        """What a model reads of a run."""


@dataclass(frozen=True)
class Calibration:
    """How to judge a suite's runs, as learnt by running it on the reference and on the starting code."""

    criteria: PassCriteria
    control: Control
    added: "Calibration | None" = None  # Of the tests that `added_suite_of` gives.


def suite_of(environment: TaskEnvironment) -> Suite | None:
    """Answers and cases have none: they are compared outside the sandbox."""
    task = environment.task
    if task.verifier or task.cases or task.answer is not None:
        return None
    if environment.harbor:
        return HarborTests(environment.harbor)
    if task.repo and environment.checkout:
        return RepositoryTests(environment, task.repo, environment.checkout)
    return UnitTests(environment, task.hidden_tests)


def added_suite_of(environment: TaskEnvironment) -> Suite | None:
    """A repository task's hidden tests. They have a control of their own, so that they weaken no other."""
    if environment.task.hidden_tests and isinstance(suite := suite_of(environment), RepositoryTests):
        return AddedTests(environment, suite)
    return None


def verify(environment: TaskEnvironment, files: Files, calibration: Calibration | None) -> TestRun:
    """The tests, and the control run if they pass."""
    if not (calibration and (suite := suite_of(environment))):
        return run_tests(environment, files, calibration)
    run = _run(suite, files, calibration.criteria, calibration.control)
    if run.passed and calibration.added and (added := added_suite_of(environment)):
        return combined(run, _run(added, files, calibration.added.criteria, calibration.added.control))
    return run


def run_tests(environment: TaskEnvironment, files: Files, calibration: Calibration | None) -> TestRun:
    """The hidden tests without the control run. Never use this for a reward."""
    task = environment.task
    if suite := suite_of(environment):
        run = _run(suite, files, calibration.criteria if calibration else suite.criteria)
        added = added_suite_of(environment) if run.passed else None
        return combined(run, _run(added, files, added.criteria)) if added else run
    if task.verifier:
        if not isinstance(result := plugins.call(plugins.VERIFIERS, task.verifier, environment, files), TestRun):
            raise TrainingError(f'The verifier "{task.verifier}" gave {result!r}. It must give a TestRun.')
        return result
    if task.answer is not None:
        return check_answer(files.get(ANSWER_FILE, ""), task.answer)
    return run_cases(environment, task.cases, files)


def run_visible_tests(environment: TaskEnvironment, files: Files) -> TestRun:
    """The tests that the agent may see, as the task gave them. One that is skipped does not count against it."""
    if visible := [case for case in environment.task.cases if case.visible]:
        return run_cases(environment, visible, files)
    if not environment.task.visible_tests:
        return TestRun(passed=False, output="this task has no visible tests")
    return _run(UnitTests(environment, environment.task.visible_tests), files, criteria=None)


def _run(suite: Suite, files: Files, criteria: PassCriteria | None, control: Control | None = None) -> TestRun:
    """Without `criteria`, a test that this run skips is excused. With `control`, a pass must survive that too."""
    try:
        report = suite.run(files, {})
    except WorkspaceError as error:
        return TestRun(passed=False, output=str(error))
    criteria = criteria or suite.criteria.calibrated(report, None, ())
    run = criteria.judge(report)
    output = suite.output(files, report, run.output)
    if control and run.passed and (hack := control.exposes(partial(suite.run, files), report, criteria)):
        return TestRun(False, f"{output}, but the control run shows a hack.\n{hack}", hack=hack)
    return replace(run, output=output)
