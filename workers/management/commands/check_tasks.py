from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser
from django.template.defaultfilters import pluralize
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from rankwise.records import CheckReport
from trainer.config import SandboxConfig
from trainer.environments.sandbox import open_sandbox
from trainer.tasks import dump_tasks, read_tasks
from trainer.tasks.columns import ROLES, parse_columns
from trainer.verification.checking import check_tasks
from workers.management.base import RankwiseCommand
from workers.terminal import printable


class Command(RankwiseCommand):
    help = "Run a task set's reference solutions and starting code."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("path", metavar="PATH", help="a file, a folder, or hf:OWNER/NAME")
        parser.add_argument(
            "--column", action="append", metavar="ROLE=NAME", help=f"for any other table: {', '.join(ROLES)}"
        )
        parser.add_argument("--save", type=Path, metavar="FILE", help="also write the tasks in Rankwise's own format")
        parser.add_argument("--json", action="store_true", help="print the report as one JSON object")

    def handle(self, *, path: str, column: list[str] | None, save: Path | None, json: bool, **_: Any) -> None:
        task_set = read_tasks(path, parse_columns(column or ()))
        if save:
            save.write_text(dump_tasks(task_set.tasks), "utf-8")
        self.provide_sandbox()
        sandbox = open_sandbox(SandboxConfig())
        errors = Console(stderr=True)
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
            bar = progress.add_task("Checking", total=None)
            report = check_tasks(task_set, sandbox, lambda done, of: progress.update(bar, completed=done, total=of))
        if json:
            self.stdout.write(report.model_dump_json())
        else:
            print_report(report)


def print_report(report: CheckReport) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{report.tasks} task{pluralize(report.tasks)}, in the {report.format} format")
    console.print(f"Tasks whose reference solution passes: {report.reference_passed}.")
    console.print(f"Tasks that fail before any change, as they should: {report.start_failed}.")
    if report.not_runnable:
        console.print(f"{report.not_runnable} cannot run on this machine.")
    if report.left_out:
        console.print(f"Runs leave out {report.left_out}, for the reasons below.")
    if report.problems:
        table = Table("Task", "Problem", box=None, padding=(0, 2, 0, 0))
        for problem in report.problems:
            table.add_row(printable(problem.task), printable(problem.message))
        console.print("", table, sep="\n")
