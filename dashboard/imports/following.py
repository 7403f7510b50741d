"""Keeps a fed run up with files that are still being written, at a cost that follows only what is new."""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from dashboard.imports.storing import Import
from dashboard.ingest.batches import feed, mirror
from dashboard.runs.models import Run
from rankwise.errors import InputError
from rankwise.events import Logged
from trainer.files import Source
from trainer.imports import Spool
from trainer.imports.growing import GrowingFiles
from trainer.reporting.event_log import read_events

BATCH_EVENTS = 100


class Follower:
    """Of another tool's files. Its methods raise ClosedRunError once a person has stopped the run."""

    def __init__(
        self, run: Run, paths: Sequence[Path], spool: Spool, corrects: bool, say: Callable[[str], None]
    ) -> None:
        self.files = GrowingFiles(paths, spool)
        self._run, self._spool, self._say = run, spool, say
        self._work = Import(run, corrects=corrects)
        self._told: set[str] = set()

    def take(self, changed: Sequence[Source]) -> None:
        self._store(self.files.read(changed))

    def finish(self) -> None:
        self._store(self.files.finish())

    def _store(self, problems: list[str]) -> None:
        work = self._work = self._work.continued()
        work.store(self._spool)
        news = [one for one in dict.fromkeys(problems + work.summary.report.problems) if one not in self._told]
        self._told.update(news)
        feed(self._run.pk, [Logged(level="warning", message=problem) for problem in news])
        for sentence in filter(None, [*news, work.changes()]):
            self._say(sentence)


def mirror_new_events(run: Run, log: Path) -> None:
    """Copies what is new in our own event log into a fed run, and refreshes `run`."""
    while True:
        run.refresh_from_db()
        size = log.stat().st_size if log.exists() else run.log_offset
        if size < run.log_offset:
            raise InputError(f"{log}: is shorter than when run {run.pk} was read from it. Delete that run, or move it.")
        batch = list(islice(read_events(log, run.log_offset), BATCH_EVENTS)) if size > run.log_offset else []
        mirror(run.pk, [event for event, _ in batch], batch[-1][1] if batch else run.log_offset)
        if not batch:
            return
