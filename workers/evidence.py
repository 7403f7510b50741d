"""`rankwise serve_evidence`. It starts without Django, whose variables may mean something else to a user's trainer."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from rankwise.errors import RankwiseError
from rankwise.grading.remote.messages import VERSION, Greeting
from rankwise.records import Record
from trainer.config import SandboxConfig
from trainer.environments.sandbox import open_sandbox
from trainer.run.evidence_service import EvidenceServer
from workers.stack.layout import current_layout
from workers.stack.programs import provide_bubblewrap

EXIT_SECONDS = 10  # For tests that are still running. A sandbox dies with this process.


def serve_evidence() -> None:
    # Copies, so that nothing which a plug-in or a child prints or reads mixes with the messages.
    requests, answers = os.fdopen(os.dup(sys.stdin.fileno()), "rb"), os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(message: Record) -> None:
        with suppress(ConnectionError):  # The ranker has gone, and the requests end next.
            answers.write(message.model_dump_json().encode() + b"\n")
            answers.flush()

    try:
        provide_bubblewrap(current_layout().tools)
        sandbox = open_sandbox(SandboxConfig(), private=[Path.cwd()])
    except RankwiseError as error:
        send(Greeting(version=VERSION, error=str(error)))
        return
    send(Greeting(version=VERSION))

    async def serve() -> None:
        await EvidenceServer(sandbox, send).serve(requests)
        signal.alarm(EXIT_SECONDS)

    asyncio.run(serve())
