"""The loops of `rankwise import_run --follow`, for another tool's files and for our own event log."""

import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dashboard.imports.following import Follower, mirror_new_events
from dashboard.runs.models import Run, Status
from trainer.imports import ImportReport
from trainer.imports.paths import own_log
from trainer.imports.streams import streams_among
from workers.stream_imports import POLL_SECONDS, StreamsAppearedError


def follow_files(run: Run, paths: Sequence[Path], follower: Follower) -> Path | None:
    """Imports files as they are written until it is interrupted, or finds one of our own logs, which it returns."""
    with _noting_interrupt() as interrupted:
        while True:
            if changed := follower.files.changed():
                if (run.log_offset or not run.cursor) and (log := log_to_mirror(paths)):
                    return log
                if not run.cursor and streams_among(changed, ImportReport()):
                    raise StreamsAppearedError
            if interrupted.is_set():
                follower.finish()
                return None
            follower.take(changed)
            time.sleep(POLL_SECONDS)


def follow_log(run: Run, log: Path) -> None:
    """Goes on through pauses and failures, as a job may be requeued."""
    mirror_new_events(run, log)
    while run.status != Status.FINISHED:
        time.sleep(POLL_SECONDS)
        mirror_new_events(run, log)


def log_to_mirror(paths: Sequence[Path]) -> Path | None:
    return own_log(paths[0]) if len(paths) == 1 else None


@contextmanager
def _noting_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C lets what was read be stored. A second one interrupts at once."""

    def note(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    interrupted = threading.Event()
    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
