"""A worker's two short jobs: checking an uploaded task set, and importing a run's uploaded files."""

import logging
import threading
import time
from contextlib import closing, suppress

from django.db import transaction
from django.db.models import F

from dashboard.database import OUTAGES
from dashboard.imports import runs
from dashboard.imports.storing import Import
from dashboard.imports.streams import import_uploaded
from dashboard.ingest import ClosedRunError, feed
from dashboard.ingest.batches import lock_fed
from dashboard.runs.models import Run
from dashboard.tasksets import catalog
from dashboard.tasksets.models import CheckStatus, Revision, TaskSet
from dashboard.uploads import storage
from rankwise import records
from rankwise.errors import InputError, RankwiseError
from rankwise.settings import PASS_REWARD
from trainer.config import SandboxConfig
from trainer.environments.downloads.repositories import using_credentials
from trainer.environments.sandbox import Sandbox, open_sandbox
from trainer.grading.audit import audit_tasks
from trainer.imports import Spool
from trainer.imports.paths import unpacked
from trainer.imports.reports import NothingReadError
from trainer.imports.streams import streams_among
from trainer.records.events import Progressed
from trainer.run.jobs.predictions import Prediction, judge_all
from trainer.verification.checking import Checker, check_tasks
from workers.inputs import admit_sources
from workers.recovery import CHECKS, DIED_TOO_OFTEN, IMPORTS, MAX_FRUITLESS_ATTEMPTS, job_lock

PROGRESS_SECONDS = 0.5

logger = logging.getLogger(__name__)


class CancelledError(Exception):
    """A person stopped the job, or the worker is stopping."""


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
    """Queues a dead worker's check again, but only a few times, since the set itself may be what kills it."""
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

    def downloading(line: str) -> None:
        if stopping.is_set() or not catalog.report_download(task_set_id, line):
            raise CancelledError

    stored, sandbox = TaskSet.objects.get(pk=task_set_id), open_sandbox(SandboxConfig())
    with using_credentials(admit_sources(stored.name, task_set.tasks)):
        (checker := Checker(sandbox)).download(task_set.tasks, downloading)
        progress(0, len(task_set.tasks))
        if revision := Revision.objects.filter(pk=task_set_id, removes=False).first():
            _try_again(revision, task_set, sandbox)
        if not stored.check_audits:
            return check_tasks(task_set, sandbox, progress, checker=checker)
        catalog.report_audit(task_set_id, audit_tasks(task_set.tasks, checker, progress))
        return check_tasks(task_set, sandbox, checker=checker)


def _try_again(revision: Revision, task_set: records.TaskSet, sandbox: Sandbox) -> None:
    """Judges the patch that a version's new test was written against. It comes first, since a person waits for it."""
    prediction = Prediction(task=revision.task, patch=revision.patch, reply=revision.reply or None)
    [result] = judge_all(task_set, [prediction], Checker(sandbox))
    catalog.report_trial(revision.pk, result.outcome, result.output, result.left_out)


def import_uploads(run_id: int, stopping: threading.Event) -> None:
    """An import adds nothing twice, so one that was interrupted simply starts over."""
    with job_lock(IMPORTS, run_id) as held:
        if not held or run_id not in runs.waiting_imports():
            return
        run = Run.objects.get(pk=run_id)
        try:
            run.uploads.update(tries=F("tries") + 1)
            if run.uploads.filter(tries__gt=MAX_FRUITLESS_ATTEMPTS).exists():
                raise InputError(DIED_TOO_OFTEN)
            with suppress(ClosedRunError):  # A resume takes it up again.
                while not _import(run, stopping):
                    run.refresh_from_db()
        except RankwiseError as error:
            runs.fail(run, str(error), keeps_uploads=not isinstance(error, NothingReadError))
        except OUTAGES:
            raise  # The poll sends it again.
        except Exception as error:
            logger.exception("The import of run %s failed.", run_id)
            runs.fail(run, f"The worker failed unexpectedly: {error!r}")
        run.uploads.update(tries=0)


def _import(run: Run, stopping: threading.Event) -> bool:
    """False if a person has named other reward columns in the meantime, so that it must start over."""

    def on_progress(*_: int) -> None:
        if stopping.is_set():
            raise ClosedRunError

    feed(run.pk, [Progressed(phase="importing", step=run.step)])
    uploads, work = list(run.uploads.all()), Import(run, corrects=True)
    report, pass_reward = work.summary.report, uploads[0].pass_reward
    with (
        storage.fetched(uploads) as files,
        closing(Spool(PASS_REWARD if pass_reward is None else pass_reward)) as spool,
    ):
        sources = []
        for file in files:
            try:
                sources += unpacked(file)
            except InputError as error:
                report.note(error)
        if run.client_id:
            import_uploaded(run, uploads, streams_among(sources, report), report, on_progress)
            return True
        spool.read(sources, report).check_not_empty()
        work.store(spool, on_progress)
    with transaction.atomic():
        if lock_fed(run.pk).reward_columns != run.reward_columns:
            return False
        work.report()
        runs.finish(run, work.summary)
    return True
