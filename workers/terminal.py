"""Runs the trainer for `rankwise train` and `evaluate`, and shows its events as they come."""

import signal
from pathlib import Path

from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from rankwise.errors import StorageError
from rankwise.events import Ended, Logged, Measured
from trainer.files.configs import load_config
from trainer.records.events import LOG_NAME, Body, Progressed, Saved
from trainer.reporting.event_log import read_events
from trainer.run.control import CONTROL_NAME
from trainer.run.jobs import Job
from workers.launch import TrainerProcess, leasing_now

STYLES = {"info": "", "warning": "yellow", "error": "red"}


def printable(text: str) -> str:
    """The text without the control characters by which a model could steer a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


class Display:
    """The run's log, above a bar that only a terminal gets."""

    def __init__(self, steps: int, to_stderr: bool) -> None:
        self.console = Console(stderr=to_stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.progress = Progress(
            SpinnerColumn(),
            BarColumn(),
            TextColumn("step {task.completed} of {task.total}"),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            disable=not self.console.is_terminal,
        )
        self._bar = self.progress.add_task("starting", total=steps)

    def show(self, body: Body) -> None:
        match body:
            case Progressed(phase=phase, step=step, done=done, total=total):
                description = phase.replace("_", " ") + (f" {done}/{total}" if total else "")
                self.progress.update(self._bar, completed=step, description=description)
            case Logged(level=level, message=message):
                self.console.print(printable(message), style=STYLES[level])
            case Measured(step=step, values={"warm_start/loss": loss}) if step % 10 == 0:
                self.console.print(f"Warm start, update {step}: loss {loss:.3g}.")
            case Saved(kind="final", path=path):
                self.console.print(f"The trained model is in {path}")


def run_in_terminal(config: Path, folder: Path, job: Job = "train") -> Ended:
    """The first Ctrl-C or SIGTERM pauses at a checkpoint. The second raises KeyboardInterrupt."""
    display = Display(load_config(config).steps, to_stderr=job != "train")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / "train.lock", blocking=False), display.progress:
            return _run(config, folder, job, display)
    except Timeout:
        raise StorageError(f"{folder}: another `rankwise train` writes here. Choose another --out.") from None


def _run(config: Path, folder: Path, job: Job, display: Display) -> Ended:
    last_attempt = offset = 0
    for event, end in read_events(folder / LOG_NAME):
        last_attempt, offset = event.attempt, end
    (folder / CONTROL_NAME).unlink(missing_ok=True)  # An attempt that wrote no event leaves its number to this one.

    with (
        leasing_now(load_config(config), job) as lease,
        TrainerProcess(config, folder, last_attempt + 1, lease, job=job) as trainer,
    ):
        _pause_on_interrupt(trainer, display.console)
        ended = None
        for body in trainer.follow(offset):
            display.show(body)
            ended = body if isinstance(body, Ended) else ended
        return ended or Ended(status="failed", step=0, cause=trainer.explain_death())


def _pause_on_interrupt(trainer: TrainerProcess, console: Console) -> None:
    def pause(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        trainer.request("pause")
        console.print("Pausing after this step. Ctrl-C again quits now, and loses the steps since the last checkpoint.")

    signal.signal(signal.SIGINT, pause)
    signal.signal(signal.SIGTERM, pause)
