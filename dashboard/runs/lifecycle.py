"""Every change of a run's status. Each is a conditional UPDATE, so of two callers that race, one wins."""

from typing import cast

from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now

from dashboard import queue
from dashboard.accounts.models import User
from dashboard.activity.log import record
from dashboard.graders import catalog as graders
from dashboard.runs import privileges
from dashboard.runs.models import Checkpoint, Milestone, Run, Runs, Status
from dashboard.runs.nudges import nudge
from trainer.config import RunConfig
from trainer.files.configs import presets
from trainer.run.control import Halt
from trainer.run.jobs import Job

RESUMABLE = (Status.PAUSED, Status.STOPPED, Status.FAILED)


@transaction.atomic
def queue_run(
    name: str,
    config: RunConfig,
    owner: User,
    job: Job = "train",
    steps: int | None = None,
    start: Checkpoint | None = None,
) -> Run:
    privileges.check(config, owner)
    stored = graders.pinned(config).model_dump(mode="json")
    run = Run(name=name, owner=owner, config=stored, job=job, steps=steps or config.steps)
    if start:
        run.forked_from, run.parent_id, run.forked_at_step, run.step = start, start.run_id, start.step, start.step
    run.save()
    record(owner, "launched", name, run.pk)
    queue.train(run.pk)
    return run


@transaction.atomic
def queue_demo(owner: User) -> Run | None:
    _, first_time = Milestone.objects.get_or_create(name="demo queued")
    return queue_run("demo", presets()["demo"][1], owner) if first_time else None


def open_fed_run(name: str, owner: User, origin: str = "") -> Run:
    """A run that another trainer feeds, through the API or an import. No worker ever claims it."""
    run = Run.objects.create(
        name=name, owner=owner, status=Status.RUNNING, attempt=1, origin=origin, heartbeat_at=Now()
    )
    record(owner, "imported" if origin else "began to feed", name, run.pk)
    return run


@transaction.atomic
def claim(run_id: int, worker: str) -> Run | None:
    claimed = _change(
        run_id,
        Run.objects.filter(status=Status.QUEUED),
        status=Status.RUNNING,
        attempt=F("attempt") + 1,
        worker=worker,
        heartbeat_at=Now(),
        phase="",
        step_began_at=None,
    )
    return Run.objects.get(pk=run_id) if claimed else None


def heartbeat(run_id: int, attempt: int) -> Halt | None:
    """The halt that a person asked for. An attempt that was replaced, or given up for dead, is told to stop."""
    current = Run.objects.filter(pk=run_id, attempt=attempt).exclude(status=Status.QUEUED)
    current.update(heartbeat_at=Now())
    halt = current.values_list("halt", flat=True).first()
    return "stop" if halt is None else cast(Halt | None, halt or None)


def end(run_id: int, attempt: int, status: str, cause: str = "", traceback: str = "") -> None:
    """Does nothing to an attempt that has already ended."""
    running = Run.objects.filter(attempt=attempt, status=Status.RUNNING)
    if status == Status.PAUSED:  # The stop came while the trainer was already pausing.
        _change(run_id, running.filter(halt="stop"), status=Status.STOPPED)
    _change(run_id, running, status=Status(status), cause=cause, traceback=traceback)


def refuse(run_id: int, cause: str) -> None:
    """Fails a queued run that can never start."""
    _change(run_id, Run.objects.filter(status=Status.QUEUED), status=Status.FAILED, cause=cause)


@transaction.atomic
def requeue(run_id: int, attempt: int) -> bool:
    """The worker lets go of the run. True if it goes on at the next start, as it does unless a person halted it."""
    current = Run.objects.filter(attempt=attempt)
    _change(run_id, current.filter(status=Status.RUNNING, halt="pause"), status=Status.PAUSED)
    _change(run_id, current.filter(status=Status.RUNNING, halt="stop"), status=Status.STOPPED)
    # The trainer reports the halt that its worker asked for like any other.
    interrupted = current.filter(status__in=(Status.RUNNING, Status.PAUSED, Status.STOPPED), halt="")
    if queued := _change(run_id, interrupted, status=Status.QUEUED):
        queue.train(run_id)
    return queued


def request_pause(run_id: int) -> bool:
    """Whether the run could be paused. A running one first finishes its step."""
    ours = Run.objects.configured()
    return _change(run_id, ours.filter(status=Status.QUEUED), status=Status.PAUSED, halt="pause") or _change(
        run_id, ours.filter(status=Status.RUNNING).exclude(halt="stop"), halt="pause"
    )


def request_stop(run_id: int) -> bool:
    """Whether the run could be stopped. One that no trainer of ours works on stops at once."""
    running = Run.objects.filter(status=Status.RUNNING)
    idle = Run.objects.filter(status__in=(Status.QUEUED, Status.PAUSED)) | running.fed()
    return _change(run_id, idle, status=Status.STOPPED, halt="stop") or _change(run_id, running, halt="stop")


def resume(run_id: int) -> bool:
    """Whether the run could be resumed."""
    halted = Run.objects.filter(status__in=RESUMABLE, pruned=False)
    if _change(run_id, halted.configured(), status=Status.QUEUED, halt="", cause="", traceback=""):
        queue.train(run_id)
        return True
    return not any(run.needs_new_import for run in halted.filter(pk=run_id)) and reopen(run_id, halted)


def reopen(run_id: int, among: Runs | None = None) -> bool:
    """For a fed run that gets more."""
    fed = (Run.objects.all() if among is None else among).fed()
    return _change(run_id, fed, status=Status.RUNNING, halt="", cause="", traceback="", heartbeat_at=Now())


COMMANDS = {"pause": ("paused", request_pause), "stop": ("stopped", request_stop), "resume": ("resumed", resume)}


@transaction.atomic
def control(run: Run, command: str, person: User) -> str:
    """Returns why it cannot be done, or ""."""
    verb, act = COMMANDS[command]
    done = act(run.pk)
    run.refresh_from_db()
    if done:
        record(person, verb, run.name, run.pk)
        return ""
    detail = ", fed by another trainer" if run.is_fed else ", and its checkpoints are deleted" * run.pruned
    detail = ", and has no files to read again. Import them anew" if run.needs_new_import else detail
    return f"Cannot {command} run {run.pk}: it is {run.status}{detail}."


def _change(run_id: int, eligible: Runs, **values: object) -> bool:
    changed = eligible.filter(pk=run_id).update(**values) > 0
    if changed:
        nudge(run_id)
    return changed
