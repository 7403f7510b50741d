"""One start or resume of a run or a job. Whatever happens in it, the event log ends by saying how it ended."""

import asyncio
import errno
import traceback
from pathlib import Path

from filelock import FileLock, Timeout

from rankwise.errors import RankwiseError, StorageError
from rankwise.events import Ended
from trainer.config import RunConfig
from trainer.files.disk import clear_partials
from trainer.records.events import LOG_NAME
from trainer.reporting.event_log import LOCK_NAME, EventLog
from trainer.run.jobs import Job
from trainer.run.jobs.grading import run_grading_job


def run_attempt(
    config: RunConfig, folder: Path, number: int | None = None, task_sets: Path | None = None, job: Job = "train"
) -> Ended:
    """Work in `folder`, and return the log's last event. Raises only when there can be no log to report to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK_NAME).acquire(timeout=0)
    except Timeout:
        raise StorageError(f"{folder} is in use by another trainer. Wait for it, or choose another folder.") from None
    except OSError as error:
        raise StorageError(f"{folder} cannot be written: {error.strerror}.") from None

    with lock:
        log = EventLog(folder / LOG_NAME, number)
        clear_partials(folder)
        try:
            ended = asyncio.run(_work(job, config, folder, log, task_sets))
        except Exception as error:
            ended = _failure(error, log.step)
        log.write(ended)
        return ended


def assist(config: RunConfig) -> Ended | None:
    """The part of every process but the main one. It writes no event, and returns something only for a failure."""
    from trainer.learning.learner import Learner
    from trainer.learning.processes import Processes

    try:
        Learner.follow(Processes(config))
    except Exception as error:
        return _failure(error, step=0)
    return None


async def _work(job: Job, config: RunConfig, folder: Path, log: EventLog, task_sets: Path | None) -> Ended:
    if job == "export":
        from trainer.run.jobs.export import run_export_job

        return run_export_job(folder, log)
    if job != "train" and job != "evaluate" and job != "teach":
        return await run_grading_job(job, config, folder, log)

    from trainer.run.training import Training  # Loading torch takes seconds, which a grading job may be spared.

    return await Training(config, folder, log).run(job, task_sets)


def _failure(error: Exception, step: int) -> Ended:
    if isinstance(error, RankwiseError):
        return Ended(status="failed", step=step, cause=str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Ended(status="failed", step=step, cause=f"The disk is full. Free some space, then resume. {error}")
    if type(error).__name__.endswith("MemoryError") or "can't allocate memory" in str(error):
        cause = (
            "The trainer ran out of memory. Lower sampling.concurrent_rollouts, update.micro_batch_tokens or "
            "agent.max_tokens, turn on update.activation_checkpointing, or choose LoRA, fsdp2 or a smaller model."
        )
    elif "gloo" in str(error).lower() or type(error).__name__.startswith("Dist"):
        cause = "Another of the trainer's processes has gone. The file output.log in the run's folder says why."
    else:
        cause = f"The trainer hit an unexpected error: {type(error).__name__}: {error}"
    return Ended(status="failed", step=step, cause=cause, traceback="".join(traceback.format_exception(error)))
