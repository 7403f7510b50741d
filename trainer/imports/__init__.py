"""Reads other tools' rollouts and curves. Each format is one module in `formats/`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rankwise.records import Case
from rankwise.settings import PASS_REWARD
from trainer.imports.paths import sources_of
from trainer.imports.reports import ImportReport, Summary
from trainer.imports.spool import Spool
from trainer.imports.streams import read_cases, streams_among, summary_of

__all__ = ["ImportReport", "Spool", "Summary", "read_groups", "sources_of", "summarise"]


def read_groups(
    paths: Sequence[Path], pass_reward: float = PASS_REWARD, reward_columns: Sequence[str] = ()
) -> tuple[list[Case], ImportReport]:
    """Reads all the groups into memory at once."""
    sources = sources_of(paths, report := ImportReport())
    if streams := streams_among(sources, report):
        return list(read_cases(streams, Summary(report))), report
    with closing(Spool(pass_reward, reward_columns)) as spool:
        spool.read(sources, report).check_not_empty()
        return [case for case, _ in spool.take_groups(report)], report


def summarise(paths: Sequence[Path], pass_reward: float = PASS_REWARD, reward_columns: Sequence[str] = ()) -> Summary:
    summary = Summary()
    sources = sources_of(paths, summary.report)
    if streams := streams_among(sources, summary.report):
        return summary_of(streams, summary.report)
    with closing(Spool(pass_reward, reward_columns)) as spool:
        spool.read(sources, summary.report).check_not_empty()
        for case, _ in spool.take_groups(summary.report):
            summary.count(case.group)
        summary.points = sum(map(len, spool.take_points()))
    return summary
