import sys
from typing import Any

from rich.console import Console
from rich.table import Table

from workers.doctor import run_checks
from workers.management.base import RankwiseCommand
from workers.stack.layout import current_layout

STYLES = {"ok": "", "warning": "yellow", "fault": "red"}


class Command(RankwiseCommand):
    help = "Check the services, sandbox, GPUs, disks and versions, and say how to mend each fault."

    def handle(self, **_: Any) -> None:
        findings = list(run_checks(current_layout()))
        table = Table(box=None, show_header=False, padding=(0, 2, 0, 0))
        for subject, level, text in findings:
            table.add_row(level, subject, text, style=STYLES[level])
        Console(markup=False, highlight=False).print(table)
        if any(finding.level == "fault" for finding in findings):
            sys.exit(1)
