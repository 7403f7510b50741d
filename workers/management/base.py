from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from dashboard.accounts.access import ensure_first_admin
from dashboard.accounts.models import User
from rankwise.errors import RankwiseError
from rankwise.settings import PASS_REWARD
from trainer.imports.reward_columns import parse_columns
from workers.stack.layout import current_layout
from workers.stack.programs import provide_bubblewrap


def add_reward_options(parser: CommandParser) -> None:
    about = "a rollout with at least this reward has passed (default: %(default)g)"
    parser.add_argument("--pass-reward", type=float, default=PASS_REWARD, metavar="R", help=about)
    about = "the columns of TRL's completions that add up to the reward (default: told from its advantages)"
    parser.add_argument("--reward-columns", type=parse_columns, default=[], metavar="A,B", help=about)


class RankwiseCommand(BaseCommand):
    """Starts without Django's system checks, and keeps Django's own options out of --help."""

    requires_system_checks = ()
    suppressed_base_arguments = {
        *("--version", "--verbosity", "--settings", "--pythonpath"),
        *("--traceback", "--no-color", "--force-color"),
    }

    def provide_sandbox(self) -> None:
        provide_bubblewrap(current_layout().tools)


class UserCommand(RankwiseCommand):
    """Acts for one person: the first admin, unless --user names another."""

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--user", metavar="NAME", help="whose it is (default: the first admin)")

    def user(self, options: dict[str, Any]) -> User:
        if options["user"] is None:
            return ensure_first_admin()
        users = User.objects.filter(is_active=True)
        if user := users.filter(username=options["user"]).first():
            return user
        names = ", ".join(users.order_by("username").values_list("username", flat=True))
        raise RankwiseError(f'No user is named "{options["user"]}". The users are: {names}.')
