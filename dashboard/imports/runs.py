"""Opens the run that an import goes into, and closes it."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress

from django.core.files.uploadedfile import UploadedFile
from django.db import transaction

from dashboard import ingest, queue
from dashboard.accounts.models import User
from dashboard.database import lock_name
from dashboard.imports.streams import run_for_spool
from dashboard.runs import lifecycle
from dashboard.runs.models import MAX_NAME_LENGTH, Run, Status
from dashboard.uploads import storage
from rankwise.errors import InputError
from rankwise.events import Ended
from trainer.imports import Summary

MAX_UPLOAD_GIB = 8


def run_for(origin: Iterable[str], pass_reward: float, name: str, owner: User) -> Run:
    """The run for an import. A person's same files go into the same run again, unless `pass_reward` differs."""
    digest = hashlib.sha256(ascii((sorted(set(origin)), pass_reward)).encode()).hexdigest()
    with transaction.atomic():
        lock_name(f"import {digest}")
        known = Run.objects.select_for_update(no_key=True).filter(origin=digest, owner=owner).first()
        return known or lifecycle.open_fed_run(name[:MAX_NAME_LENGTH], owner, digest)


@transaction.atomic
def queue_import(
    files: "Sequence[UploadedFile[bytes]]", name: str, pass_reward: float, reward_columns: str, owner: User
) -> Run:
    if not files:
        raise InputError("Choose one or more files.")
    if sum(file.size or 0 for file in files) > MAX_UPLOAD_GIB * 2**30:
        raise InputError(f"An upload may have {MAX_UPLOAD_GIB} GiB. Zip the files, or use `rankwise import_run`.")
    spooled = run_for_spool(files, name, owner)
    run = spooled or run_for(map(_digest, files), pass_reward, name.strip() or files[0].name or "import", owner)
    lifecycle.reopen(run.pk)
    if spooled or not run.uploads.exists():  # A spool may have grown.
        for file in files:
            storage.keep(file, owner, run, pass_reward)
    if reward_columns.strip():
        Run.objects.filter(pk=run.pk).update(reward_columns=reward_columns)
    queue.import_uploads(run.pk)
    run.refresh_from_db()
    return run


def _digest(file: "UploadedFile[bytes]") -> str:
    file.seek(0)
    return hashlib.file_digest(file.file, "sha256").hexdigest()  # type: ignore[call-overload,no-any-return]


def waiting_imports() -> list[int]:
    waiting = Run.objects.filter(status=Status.RUNNING, uploads__isnull=False).distinct()
    return list(waiting.order_by("pk").values_list("pk", flat=True))


@transaction.atomic
def finish(run: Run, summary: Summary) -> None:
    run.refresh_from_db()
    count, first = summary.report.problem_count, next(iter(summary.report.problems), "")
    cause = f"The import met {count:,} problems, and the log names them. The first: {first}" if count > 1 else first
    ingest.feed(run.pk, [Ended(status="finished", step=run.step, cause=cause)])
    run.uploads.all().delete()


@transaction.atomic
def fail(run: Run, cause: str, keeps_uploads: bool = True) -> None:
    """A run that a person has stopped in the meantime stays stopped."""
    run.refresh_from_db()
    with suppress(ingest.ClosedRunError):
        ingest.feed(run.pk, [Ended(status="failed", step=run.step, cause=cause)])
        if not keeps_uploads:
            run.uploads.all().delete()
