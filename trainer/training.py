"""Takes a policy or a grader from its newest checkpoint until the training ends or is asked to halt."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import Literal, Protocol

from trainer.assembly import assemble, assemble_teaching
from trainer.config import FIXED_SETTINGS, RunConfig
from trainer.control import Halt, requested_halt, until_halted
from trainer.disk import write_atomically
from trainer.errors import ConfigError, GraderFailingError, NoUsableGroupError
from trainer.events import Ended, EventLog, Saved, Started
from trainer.learning.checkpoints import Progress, State, latest_checkpoint, save_checkpoint
from trainer.learning.learner import Learner
from trainer.reporter import Reporter


class Course(Protocol):
    @property
    def learner(self) -> Learner: ...

    def train(self, progress: Progress) -> AsyncGenerator[Progress, None]:
        """Yields wherever the training could be saved and taken up again.

        Nothing is awaited between an update and the next yield, so a cancelled one has the weights of its last yield.
        """


class Training:
    def __init__(self, config: RunConfig, folder: Path, log: EventLog) -> None:
        self._log = log
        self._state = self._saved = State(config=config, progress=Progress(), last_event=0)
        self._config = config
        self._folder = folder
        self._reporter = Reporter(log)
        self._checkpoint: Path | None = None

    async def run(self, job: Literal["train", "teach"], task_sets: Path | None) -> Ended:
        self._checkpoint = self._resume()
        with self._reporter.phase("loading", self._state.progress.step):
            if job == "train":
                course: Course = assemble(self._config, self._reporter, self._folder, task_sets, self._checkpoint)
            else:
                course = assemble_teaching(self._config, self._reporter, self._folder, self._checkpoint)

        training, cause = asyncio.create_task(self._advance(course)), ""
        try:
            stopped = await until_halted(training, self._folder, self._log.attempt, ("stop",))
            status = "stopped" if stopped else training.result()
        except GraderFailingError as error:
            status, cause = "paused", str(error)
        except NoUsableGroupError:
            self._save(course)
            if self._state.progress.step > 1:
                self._export(course)
            raise

        self._save(course)
        if status == "finished":
            self._export(course)
        return Ended(status=status, step=self._state.progress.step, cause=cause)

    async def _advance(self, course: Course) -> Literal["finished", "paused", "stopped"]:
        async with aclosing(course.train(self._state.progress)) as milestones:
            async for progress in milestones:
                self._state = State(config=self._config, progress=progress, last_event=self._log.number)
                if progress.evaluated != self._config.steps and (halt := self._halt()):
                    return "paused" if halt == "pause" else "stopped"
                if progress.evaluated is not None and progress.step % self._config.checkpoints.every == 0:
                    self._save(course)
        return "finished"

    def _halt(self) -> Halt | None:
        return requested_halt(self._folder, self._log.attempt)

    def _export(self, course: Course) -> None:
        write_atomically(final := self._folder / "final", course.learner.policy.save)
        self._log.write(Saved(kind="final", step=self._state.progress.step, path=str(final)))

    def _resume(self) -> Path | None:
        """Announce the attempt, and take up the newest checkpoint if there is one."""
        checkpoint = latest_checkpoint(self._folder / "checkpoints")
        if checkpoint:
            for name in FIXED_SETTINGS:
                if (was := getattr(checkpoint.state.config.model, name)) != getattr(self._config.model, name):
                    raise ConfigError(
                        f"{self._folder} holds a run whose model.{name} is {was}. Set it back, or use another folder."
                    )
            self._state = self._saved = checkpoint.state
        self._log.write(
            Started(step=self._state.progress.step, steps=self._config.steps, kept_through=self._state.last_event)
        )
        if checkpoint:
            changed = "" if checkpoint.state.config == self._config else ", with changed settings"
            self._reporter.info(f"Resuming from {checkpoint.folder.name}{changed}.")
        return checkpoint.folder if checkpoint else None

    def _save(self, course: Course) -> None:
        if self._state is self._saved:
            return
        step = self._state.progress.step
        with self._reporter.phase("saving", step):
            self._log.sync()
            path = save_checkpoint(self._folder / "checkpoints", self._state, course.learner.save)
        if path != self._checkpoint:
            self._log.write(Saved(kind="checkpoint", step=step, path=str(path)))
        self._saved, self._checkpoint = self._state, path
