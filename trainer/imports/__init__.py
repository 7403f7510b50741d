"""Reads other tools' rollouts and curves. Each format is one module in `formats/`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rankwise.records import Case
from rankwise.settings import PASS_REWARD
from trainer.imports.paths import sources_of
from trainer.imports.reports import ImportReport, Summary
from trainer.imports.spool import Spool

__all__ = ["ImportReport", "Spool", "Summary", "read_groups", "sources_of", "summarise"]


def read_groups(
    paths: Sequence[Path], pass_reward: float = PASS_REWARD, reward_columns: Sequence[str] = ()
) -> tuple[list[Case], ImportReport]:
    """Reads all the groups into memory at once."""
    with closing(Spool(pass_reward, reward_columns)) as spool:
        report = ImportReport()
        spool.read(sources_of(paths, report), report).check_not_empty()
        return [case for case, _ in spool.take_groups(report)], report


def summarise(paths: Sequence[Path], pass_reward: float = PASS_REWARD, reward_columns: Sequence[str] = ()) -> Summary:
    summary = Summary()
    with closing(Spool(pass_reward, reward_columns)) as spool:
        spool.read(sources_of(paths, summary.report), summary.report).check_not_empty()
        for case, _ in spool.take_groups(summary.report):
            summary.count(case.group)
        summary.points = sum(map(len, spool.take_points()))
    return summary
