"""The `rankwise` program: Django's command line, with our commands first and our errors shown without a traceback."""

import os
import sys
from importlib.metadata import version

import django
from django.core.management import execute_from_command_line, get_commands, load_command_class
from django.db import OperationalError
from rich.console import Console
from rich.table import Table

from rankwise.errors import RankwiseError
from workers.stack.environment import complete_environment
from workers.stack.layout import current_layout

COMMANDS = (
    *("up", "worker", "token", "sign_in", "train", "evaluate", "check_tasks", "verify", "import_run", "grade"),
    *("doctor", "backup", "restore"),
)
SERVERLESS = ("train", "evaluate", "check_tasks", "verify", "grade", "help")


def main() -> None:
    arguments = sys.argv[1:]
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    try:
        if arguments in ([], ["-h"], ["--help"], ["help"]):
            print_help()
        elif arguments in (["--version"], ["version"]):
            print(version("rankwise"))
        else:
            if arguments[0] not in SERVERLESS and not {"-h", "--help", "--dry-run"} & set(arguments):
                complete_environment(current_layout())
            execute_from_command_line(["rankwise", *arguments])
    except RankwiseError as error:
        sys.exit(str(error))
    except OperationalError as error:
        sys.exit(f"The database does not answer. Start `rankwise up`, or check DATABASE_URL.\n{error}")
    except OSError as error:
        if not error.filename:
            raise
        sys.exit(f"{error.filename}: {error.strerror}.")
    except KeyboardInterrupt:
        sys.exit(130)


def print_help() -> None:
    django.setup()
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    for name in COMMANDS:
        table.add_row(f"[bold]{name}", load_command_class("workers", name).help)
    console = Console(highlight=False)
    console.print("Usage: rankwise COMMAND [OPTIONS]. `rankwise COMMAND --help` explains one.\n")
    console.print(table)
    console.print(f"\nFrom Django: {', '.join(sorted(get_commands().keys() - COMMANDS))}")
