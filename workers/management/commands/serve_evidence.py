from typing import Any

from workers.evidence import serve_evidence
from workers.management.base import RankwiseCommand


class Command(RankwiseCommand):
    help = "Run tasks in the sandbox for rankwise.rank, which starts this itself."

    def handle(self, **_: Any) -> None:
        serve_evidence()
