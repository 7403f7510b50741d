"""What `rankwise import_run` does with a spool of `rankwise.init`, which may hold several runs."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from dashboard.accounts.models import User
from dashboard.imports.streams import StreamImport, by_run
from dashboard.ingest import ClosedRunError
from dashboard.runs.models import Run
from trainer.imports import ImportReport, sources_of
from trainer.imports.streams import StreamFile, streams_among

POLL_SECONDS = 1


class StreamsAppearedError(Exception):
    """Paths that were followed while they were still empty turn out to hold a spool."""


def holds_streams(paths: Sequence[Path]) -> bool:
    return bool(streams_among(sources_of(paths, ImportReport()), ImportReport()))


def import_streams(streams: Sequence[StreamFile], report: ImportReport, name: str, person: User) -> list[StreamImport]:
    imports = []
    for own in by_run(streams).values():
        imports.append(work := StreamImport.of(own, person))
        work.open(own, name)
        work.store(own, report)
        work.finish()
    return imports


def follow_streams(
    paths: Sequence[Path], name: str, person: User, say: Callable[[str], None], address: Callable[[Run], str]
) -> list[StreamImport]:
    """Stores what is written, also by runs that start later, until it is interrupted or every run has been closed."""
    imports, closed, told = dict[str, StreamImport](), set[str](), set[str]()
    with suppress(KeyboardInterrupt):
        while not imports or closed != imports.keys():
            report = ImportReport()
            for client_id, own in by_run(streams_among(sources_of(paths, report), report)).items():
                if client_id not in imports:
                    imports[client_id] = StreamImport.of(own, person)
                    imports[client_id].open(own, name)
                    say(f"Following into {address(imports[client_id].run)}. Ctrl-C ends it.")
                try:
                    if client_id not in closed:
                        imports[client_id].store(own, report)
                except ClosedRunError as error:
                    closed.add(client_id)
                    say(str(error))
            for problem in set(report.problems) - told:
                told.add(problem)
                say(problem)
            time.sleep(POLL_SECONDS)
    still_open = [work for client_id, work in imports.items() if client_id not in closed]
    for work in still_open:
        with suppress(Run.DoesNotExist):
            work.finish()
    return list(imports.values())
