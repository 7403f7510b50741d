"""One start or resume of a run: from the newest checkpoint until the run ends, fails or is asked to halt."""

import asyncio
import traceback
from contextlib import aclosing
from pathlib import Path
from typing import Literal

import torch
from filelock import FileLock, Timeout

from trainer.assembly import assemble
from trainer.config import RunConfig
from trainer.control import Halt, requested_halt
from trainer.disk import write_atomically
from trainer.errors import ConfigError, NoUsableGroupError, RankwiseError, StorageError
from trainer.events import LOG_NAME, Ended, EventLog, Saved, Started
from trainer.learning.checkpoints import Progress, State, latest_checkpoint, save_checkpoint
from trainer.loop import Loop
from trainer.reporter import Reporter

CONTROL_SECONDS = 0.5  # How often a step under way looks for a stop.


def run_attempt(config: RunConfig, folder: Path, number: int | None = None, task_sets: Path | None = None) -> Ended:
    """Train into `folder`, and return the log's last event. Raises only when there can be no log to report to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "trainer.lock").acquire(timeout=0)
    except Timeout:
        raise StorageError(f"{folder} is in use by another trainer. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise StorageError(f"{folder} cannot be written: {error.strerror}.") from None

    with lock:
        attempt = _Attempt(config, folder, EventLog(folder / LOG_NAME, number))
        try:
            ended = asyncio.run(attempt.train(task_sets))
        except Exception as error:
            ended = _failure(error, attempt.state.progress.step)
        attempt.log.write(ended)
        return ended


class _Attempt:
    def __init__(self, config: RunConfig, folder: Path, log: EventLog) -> None:
        self.log = log
        self.state = self._saved = State(config=config, progress=Progress(), last_event=0)
        self._config = config
        self._folder = folder
        self._reporter = Reporter(log)
        self._checkpoint: Path | None = None

    async def train(self, task_sets: Path | None) -> Ended:
        self._checkpoint = self._resume()
        with self._reporter.phase("loading", self.state.progress.step):
            loop = assemble(self._config, self._reporter, self._folder, task_sets, self._checkpoint)

        training = asyncio.create_task(self._advance(loop))
        while not training.done():
            await asyncio.wait([training], timeout=CONTROL_SECONDS)
            if self._halt() == "stop":
                training.cancel()
        try:
            status = training.result()
        except asyncio.CancelledError:
            status = "stopped"
        except NoUsableGroupError:
            self._save(loop)
            if self.state.progress.step > 1:
                self._export(loop)
            raise

        self._save(loop)
        if status == "finished":
            self._export(loop)
        return Ended(status=status, step=self.state.progress.step)

    async def _advance(self, loop: Loop) -> Literal["finished", "paused", "stopped"]:
        async with aclosing(loop.train(self.state.progress)) as milestones:
            async for progress in milestones:
                self.state = State(config=self._config, progress=progress, last_event=self.log.number)
                if progress.evaluated != self._config.steps and (halt := self._halt()):
                    return "paused" if halt == "pause" else "stopped"
                if progress.evaluated is not None and progress.step % self._config.checkpoints.every == 0:
                    self._save(loop)
        return "finished"

    def _halt(self) -> Halt | None:
        return requested_halt(self._folder, self.log.attempt)

    def _export(self, loop: Loop) -> None:
        write_atomically(final := self._folder / "final", loop.learner.policy.save)
        self.log.write(Saved(kind="final", step=self.state.progress.step, path=str(final)))

    def _resume(self) -> Path | None:
        """Announce the attempt, and take up the newest checkpoint if there is one."""
        checkpoint = latest_checkpoint(self._folder / "checkpoints")
        if checkpoint:
            for name in ("name", "weights", "lora_rank", "lora_alpha"):
                if (was := getattr(checkpoint.state.config.model, name)) != getattr(self._config.model, name):
                    raise ConfigError(
                        f"{self._folder} holds a run whose model.{name} is {was}. Set it back, or use another folder."
                    )
            self.state = self._saved = checkpoint.state
        self.log.write(
            Started(step=self.state.progress.step, steps=self._config.steps, kept_through=self.state.last_event)
        )
        if checkpoint:
            changed = "" if checkpoint.state.config == self._config else ", with changed settings"
            self._reporter.info(f"Resuming from {checkpoint.folder.name}{changed}.")
        return checkpoint.folder if checkpoint else None

    def _save(self, loop: Loop) -> None:
        if self.state is self._saved:
            return
        step = self.state.progress.step
        with self._reporter.phase("saving", step):
            self.log.sync()
            path = save_checkpoint(self._folder / "checkpoints", self.state, loop.learner.save)
        if path != self._checkpoint:
            self.log.write(Saved(kind="checkpoint", step=step, path=str(path)))
        self._saved, self._checkpoint = self.state, path


def _failure(error: Exception, step: int) -> Ended:
    if isinstance(error, RankwiseError):
        return Ended(status="failed", step=step, cause=str(error))
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
        cause = (
            "The trainer ran out of memory. Lower sampling.concurrent_rollouts, update.micro_batch_tokens or "
            "agent.max_tokens, or choose LoRA or a smaller model."
        )
    else:
        cause = f"The trainer hit an unexpected error: {type(error).__name__}: {error}"
    return Ended(status="failed", step=step, cause=cause, traceback="".join(traceback.format_exception(error)))
