"""One attempt of a run or a job, as a fresh process. What trains a model runs under `accelerate launch`."""

import os
import re
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, get_args

from trainer import control
from trainer.cpus import available_cpus
from trainer.events import LOG_NAME, Body, read_events
from trainer.jobs import Job, Survey
from workers.child import Child
from workers.stack.instance import SECRETS

OUTPUT_NAME = "output.log"
ACCELERATE_CONFIG = Path(__file__).with_name("accelerate.yaml")


class TrainerProcess(Child):
    def __init__(
        self,
        config: Path,
        folder: Path,
        attempt: int,
        task_sets: Path | None = None,
        job: Job = "train",
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = folder
        self.attempt = attempt
        self._blocked: set[tuple[str, str]] = set()
        command = launch_command(config, folder, attempt, task_sets, job)
        environment = {name: value for name, value in os.environ.items() if not _is_withheld(name)}
        environment.update(secrets or {})
        self._scratch = tempfile.TemporaryDirectory(prefix="rankwise-trainer-", ignore_cleanup_errors=True)
        environment["TMPDIR"] = self._scratch.name  # So that a killed trainer leaves no workspaces behind.
        super().__init__("The trainer", command, folder / OUTPUT_NAME, environment=environment, grace=3)

    def kill(self) -> None:
        super().kill()
        self._scratch.cleanup()

    def request(self, halt: control.Halt) -> None:
        control.send(self.folder, control.Request(attempt=self.attempt, command=halt))

    def block_only(self, tasks: set[tuple[str, str]]) -> None:
        for source, task in tasks ^ self._blocked:
            command: Literal["block", "unblock"] = "block" if (source, task) in tasks else "unblock"
            control.send(self.folder, control.Request(attempt=self.attempt, command=command, source=source, task=task))
        self._blocked = tasks

    def follow(self, offset: int = 0) -> Iterator[Body]:
        """Its events from this byte of the log on, as they come, until it has exited."""
        gone = False
        while not gone:
            gone = self.wait(0.25)
            for event, end in read_events(self.folder / LOG_NAME, offset):
                offset = end
                yield event.body

    def explain_death(self) -> str:
        """Why it ended without saying so in its event log."""
        output = self.tail(lines=200)
        # The launcher reports its child's end in a traceback of its own, which would crowd out the child's words.
        own_words = output.rpartition("\nThe above exception was the direct cause")[0] or output
        last_words = "\n".join(own_words.strip().splitlines()[-12:]).removeprefix("RuntimeError").strip(": ")
        reported = re.search(r"died with <Signals\.\w+: (\d+)>", output)
        number = int(reported[1]) if reported else (self.status or 0) - 128
        if number == signal.SIGKILL:
            cause = (
                "The trainer was killed (SIGKILL), most likely because the machine ran out of memory. "
                "Lower sampling.concurrent_rollouts or update.micro_batch_tokens, or choose a smaller model."
            )
        elif number in set(signal.Signals):
            cause = f"The trainer was ended by {signal.Signals(number).name} ({signal.strsignal(number)})."
        else:
            cause = "The trainer exited without reporting a result."
        return f"{cause} Its output, in {self.log}, ends:\n{last_words}" if last_words else cause


def launch_command(config: Path, folder: Path, attempt: int, task_sets: Path | None, job: Job) -> list[str | Path]:
    threads = str(available_cpus())  # Unless told, accelerate sets OMP_NUM_THREADS to 1.
    accelerate: tuple[str | Path, ...] = (
        *("-m", "accelerate.commands.launch", "--config_file", ACCELERATE_CONFIG),
        *("--num_processes", "1", "--num_machines", "1", "--num_cpu_threads_per_process", threads),
        *("--mixed_precision", "no", "--dynamo_backend", "no"),
    )
    return [
        sys.executable,
        *(() if job in get_args(Survey) else accelerate),
        *("-m", "trainer", config, "--out", folder, "--attempt", str(attempt), "--job", job),
        *(("--task-sets", task_sets) if task_sets else ()),
    ]


def _is_withheld(name: str) -> bool:
    return name in SECRETS or name.startswith(("ACCELERATE_", "PG"))
