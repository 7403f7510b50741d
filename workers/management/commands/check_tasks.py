from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from trainer.agent.checking import check_tasks
from trainer.config import SandboxConfig
from trainer.records import CheckReport
from trainer.sandbox import open_sandbox
from trainer.tasks import read_tasks
from workers.management.base import RankwiseCommand
from workers.stack.layout import current_layout
from workers.stack.programs import provide_bubblewrap


class Command(RankwiseCommand):
    help = "Run a task set's reference solutions and starting code."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("path", type=Path, metavar="PATH", help="the task set's file")
        parser.add_argument("--json", action="store_true", help="print the report as one JSON object")

    def handle(self, *, path: Path, json: bool, **_: Any) -> None:
        task_set = read_tasks(path)
        provide_bubblewrap(current_layout().tools)
        sandbox = open_sandbox(SandboxConfig())
        errors = Console(stderr=True)
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
            bar = progress.add_task("Checking", total=None)
            report = check_tasks(
                task_set, sandbox, lambda done, total: progress.update(bar, completed=done, total=total)
            )
        if json:
            self.stdout.write(report.model_dump_json())
        else:
            print_report(report)


def print_report(report: CheckReport) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{report.tasks} tasks, in the {report.format} format")
    console.print(f"The reference solution passes in {report.reference_passed}.")
    console.print(f"The starting code fails, as it should, in {report.start_failed}.")
    if report.problems:
        table = Table("Task", "Problem", box=None, padding=(0, 2, 0, 0))
        for problem in report.problems:
            table.add_row(problem.task, problem.message)
        console.print("", table, sep="\n")
