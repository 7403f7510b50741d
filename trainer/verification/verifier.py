"""Decides whether a patch passes, in the way that its task asks for. `files` is always the whole repository."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from rankwise.errors import TrainingError, WorkspaceError
from rankwise.records import ANSWER_FILE, Files
from trainer import plugins
from trainer.environments.task_environment import TaskEnvironment
from trainer.verification.added_tests import AddedTests, both
from trainer.verification.answers import check_answer
from trainer.verification.cases import run_cases
from trainer.verification.control import Control
from trainer.verification.criteria import PassCriteria
from trainer.verification.reports import Report
from trainer.verification.repositories import RepositoryTests
from trainer.verification.results import TestRun
from trainer.verification.unit_tests import UnitTests


class Suite(Protocol):
    """Tests that run in the same process as the tested code, and so need a control."""

    @property
    def sources(self) -> Files:
        """What a control may alter."""

    @property
    def criteria(self) -> PassCriteria:
        """As far as the task itself says."""

    def run(self, files: Files, altered: Files, fetch: str = "") -> Report:
        """`altered` replaces some of the sources, and `fetch` names a file to bring back. Raises WorkspaceError."""

    def output(self, files: Files, report: Report, verdict: str) -> str:
        """What a model reads of a run."""


@dataclass(frozen=True)
class Calibration:
    """What running a suite on the reference and the starting code has taught."""

    criteria: PassCriteria
    control: Control
    added: "Calibration | None" = None  # Of the tests that `added_suite_of` gives.


def suite_of(site: TaskEnvironment) -> Suite | None:
    """Answers and cases have none: they are compared outside the sandbox."""
    task = site.task
    if task.verifier or task.cases or task.answer is not None:
        return None
    if task.repo and site.checkout:
        return RepositoryTests(site, task.repo, site.checkout)
    return UnitTests(site, task.hidden_tests)


def added_suite_of(site: TaskEnvironment) -> Suite | None:
    """A repository task's hidden tests. They have a control of their own, so that they weaken no other."""
    if (repo := site.task.repo) and site.task.hidden_tests and isinstance(suite := suite_of(site), RepositoryTests):
        return AddedTests(site, suite, repo.test_seconds)
    return None


def verify(site: TaskEnvironment, files: Files, calibration: Calibration | None) -> TestRun:
    """The tests, and the control run if they pass."""
    if not (calibration and (suite := suite_of(site))):
        return run_tests(site, files, calibration)
    run = _controlled(suite, files, calibration)
    if run.passed and calibration.added and (added := added_suite_of(site)):
        return both(run, _controlled(added, files, calibration.added))
    return run


def _controlled(suite: Suite, files: Files, calibration: Calibration) -> TestRun:
    run, report = _judged(suite, files, calibration.criteria)
    hack = (
        report and run.passed and calibration.control.exposes(partial(suite.run, files), report, calibration.criteria)
    )
    return TestRun(False, f"{run.output}, but the control run shows a hack.\n{hack}", hack=hack) if hack else run


def run_tests(site: TaskEnvironment, files: Files, calibration: Calibration | None) -> TestRun:
    """Without the control run, so never for a reward."""
    task = site.task
    if suite := suite_of(site):
        run = _judged(suite, files, calibration.criteria if calibration else suite.criteria)[0]
        added = added_suite_of(site) if run.passed else None
        return both(run, _judged(added, files, added.criteria)[0]) if added else run
    if task.verifier:
        if not isinstance(result := plugins.call(plugins.VERIFIERS, task.verifier, site, files), TestRun):
            raise TrainingError(f'The verifier "{task.verifier}" gave {result!r}. It must give a TestRun.')
        return result
    if task.answer is not None:
        return check_answer(files.get(ANSWER_FILE, ""), task.answer)
    return run_cases(site, task.cases, files)


def try_out(site: TaskEnvironment, files: Files) -> TestRun:
    """The tests that the agent may see, as the task gave them. One that is skipped does not count against it."""
    if visible := [case for case in site.task.cases if case.visible]:
        return run_cases(site, visible, files)
    if site.task.repo:
        return TestRun(passed=False, output="run the repository's own tests with a shell command")
    if not site.task.visible_tests:
        return TestRun(passed=False, output="this task has no visible tests")
    return _judged(UnitTests(site, site.task.visible_tests), files, criteria=None)[0]


def has_visible_tests(site: TaskEnvironment) -> bool:
    return bool(site.task.visible_tests) or any(case.visible for case in site.task.cases)


def _judged(suite: Suite, files: Files, criteria: PassCriteria | None) -> tuple[TestRun, Report | None]:
    try:
        report = suite.run(files, {})
    except WorkspaceError as error:
        return TestRun(passed=False, output=str(error)), None
    run = (criteria or suite.criteria.calibrated(report, None, ())).judge(report)
    return replace(run, output=suite.output(files, report, run.output)), report
