from typing import Any

from dashboard.accounts.access import create_token
from workers.management.base import UserCommand
from workers.stack.database import open_database
from workers.stack.layout import current_layout


class Command(UserCommand):
    help = "Print a new API token."

    def handle(self, **options: Any) -> None:
        with open_database(current_layout()):
            self.stdout.write(create_token(self.user(options)))
