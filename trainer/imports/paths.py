"""The files behind the paths that a person names."""

import os
from collections.abc import Iterable
from pathlib import Path

from rankwise.errors import InputError
from trainer.files import Source, sources_in
from trainer.imports.formats import inspect_logs
from trainer.imports.reports import ImportReport
from trainer.records.events import LOG_NAME


def sources_of(paths: Iterable[Path], report: ImportReport) -> list[Source]:
    """Each file once, by its whole path, so that a report and a trajectory can be told to lie near each other."""
    sources: dict[str, Source] = {}
    for path in distinct(paths):
        try:
            whole = Path(os.path.abspath(own_log(path) or path))  # noqa: PTH100
            found = sources_in(whole) if whole.is_dir() else unpacked(Source.of_file(whole))
            sources |= {source.name: source for source in found}
        except InputError as error:
            report.note(error)
    return list(sources.values())


def distinct(paths: Iterable[Path]) -> list[Path]:
    """The paths, without those that lead to the same file or folder as an earlier one."""
    places: dict[str, Path] = {}
    for path in paths:
        places.setdefault(os.path.realpath(path), path)
    return list(places.values())


def unpacked(source: Source) -> list[Source]:
    """An Inspect log is a zip archive too, but its parts are read together."""
    return [source] if inspect_logs.is_archive(source) else source.unpacked()


def own_log(path: Path) -> Path | None:
    """The event log, if the path is the folder of one of our own runs, or its log."""
    log = path / LOG_NAME if path.is_dir() else path
    is_ours = log.name == LOG_NAME and log.is_file() and Source.of_file(log).head(22) == b'{"version":1,"number":'
    return log if is_ours else None
