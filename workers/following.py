"""Brings files on this machine into a fed run, once or for as long as their trainer writes them."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from dashboard import ingest
from dashboard.imports.storing import Import
from dashboard.ingest.batches import mirror
from dashboard.runs.models import Run, Status
from trainer.imports import ImportReport, Spool, sources_of
from trainer.imports.paths import own_log
from trainer.records.events import Logged
from trainer.reporting.event_log import read_events

POLL_SECONDS = 1
BATCH_EVENTS = 100


def follow_files(run: Run, paths: Sequence[Path], spool: Spool, corrects: bool, say: Callable[[str], None]) -> Path:
    """Until it is interrupted, or the folder turns out to be that of one of our own runs, whose log it returns.

    A file's faults are told only once it has stopped changing, since it may be half written.
    """
    seen: dict[str, tuple[int, int]] = {}
    doubts: dict[str, list[str]] = {}
    told: set[str] = set()
    with closing(spool):
        while True:
            work, settled, sources = Import(run, corrects=corrects), list[str](), sources_of(paths, ImportReport())
            if (log := log_to_mirror(paths)) and (run.log_offset or not run.cursor):
                return log
            for source in (source for source in sources if source.size):
                if seen.get(source.name) == (source.size, source.changed):
                    settled += doubts.pop(source.name, ())
                else:
                    seen[source.name] = (source.size, source.changed)
                    doubts[source.name] = spool.read([source]).problems
            work.store(spool)
            problems = [problem for problem in settled + work.summary.report.problems if problem not in told]
            told.update(problems)
            ingest.feed(run.pk, [Logged(level="warning", message=problem) for problem in problems])
            for problem in problems:
                say(problem)
            if changes := work.changes():
                say(changes)
            time.sleep(POLL_SECONDS)


def log_to_mirror(paths: Sequence[Path]) -> Path | None:
    return own_log(paths[0]) if len(paths) == 1 else None


def mirror_log(run: Run, log: Path, follows: bool) -> None:
    """It follows until the run finishes, through pauses and failures, since a job may be queued again."""
    while True:
        run.refresh_from_db()
        batch = list(islice(read_events(log, run.log_offset), BATCH_EVENTS))
        mirror(run.pk, [event for event, _ in batch], batch[-1][1] if batch else run.log_offset)
        if not batch:
            if not follows or run.status == Status.FINISHED:
                return
            time.sleep(POLL_SECONDS)
