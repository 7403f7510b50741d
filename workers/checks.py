"""Checks an uploaded task set."""

import logging
import threading
import time

from dashboard.database import OUTAGES
from dashboard.tasksets import catalog
from dashboard.tasksets.models import CheckStatus, Revision, TaskSet
from rankwise import records
from rankwise.errors import RankwiseError
from trainer.config import SandboxConfig
from trainer.environments.sandbox import Sandbox, open_sandbox
from trainer.run.jobs.predictions import Prediction, judge_all
from trainer.verification.checking import Checker, check_tasks
from workers.recovery import CHECKS, DIED_TOO_OFTEN, MAX_FRUITLESS_ATTEMPTS, job_lock

PROGRESS_SECONDS = 0.5

logger = logging.getLogger(__name__)


class CancelledError(Exception):
    """A person stopped the check, or the worker is stopping."""


def run_check(task_set_id: int, stopping: threading.Event) -> None:
    with job_lock(CHECKS, task_set_id) as held:
        if not held or (task_set := catalog.claim_check(task_set_id)) is None:
            return
        try:
            report = _check(task_set_id, task_set, stopping)
        except CancelledError:
            catalog.requeue_check(task_set_id)  # One that a person stopped stays stopped.
        except RankwiseError as error:
            catalog.fail_check(task_set_id, str(error))
        except OUTAGES:
            raise  # The poll sends it again.
        except Exception as error:
            logger.exception("The check of task set %s failed.", task_set_id)
            catalog.fail_check(task_set_id, f"The worker failed unexpectedly: {error!r}")
        else:
            catalog.finish_check(task_set_id, report)


def requeue_abandoned_checks() -> None:
    """The set itself may be what kills its worker, so not for ever."""
    running = TaskSet.objects.filter(check_status=CheckStatus.RUNNING)
    for task_set_id, deaths in running.values_list("pk", "check_deaths"):
        with job_lock(CHECKS, task_set_id) as held:
            if held and deaths + 1 >= MAX_FRUITLESS_ATTEMPTS:
                catalog.fail_check(task_set_id, DIED_TOO_OFTEN)
            elif held:
                running.filter(pk=task_set_id).update(check_deaths=deaths + 1)
                catalog.requeue_check(task_set_id)


def _check(task_set_id: int, task_set: records.TaskSet, stopping: threading.Event) -> records.CheckReport:
    next_report = 0.0

    def progress(done: int, total: int) -> None:
        nonlocal next_report
        if stopping.is_set():
            raise CancelledError
        if done == total or time.monotonic() >= next_report:
            next_report = time.monotonic() + PROGRESS_SECONDS
            if not catalog.report_check_progress(task_set_id, done, total):
                raise CancelledError

    sandbox = open_sandbox(SandboxConfig())
    if revision := Revision.objects.filter(pk=task_set_id, removes=False).first():
        _try_again(revision, task_set, sandbox)
    return check_tasks(task_set, sandbox, progress)


def _try_again(revision: Revision, task_set: records.TaskSet, sandbox: Sandbox) -> None:
    """Judges the patch that a version's new test was written against. It comes first, since a person waits for it."""
    prediction = Prediction(task=revision.task, patch=revision.patch, reply=revision.reply or None)
    [result] = judge_all(task_set, [prediction], Checker(sandbox))
    catalog.report_trial(revision.pk, result.outcome, result.output, result.left_out)
