from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import File, Form, Router, Schema, UploadedFile
from ninja.errors import HttpError
from ninja.pagination import paginate
from pydantic import Field, FiniteFloat

from dashboard.accounts.gate import signed_in
from dashboard.fields import storable
from dashboard.fleet import deletion
from dashboard.imports.runs import queue_import
from dashboard.launching import launch
from dashboard.pages.inputs import Posted
from dashboard.runs import checkpoints, lifecycle
from dashboard.runs.lifecycle import Name, RunChange
from dashboard.runs.models import Run, Status
from rankwise.settings import PASS_REWARD
from trainer.config import RunConfig, parse_config
from trainer.run.jobs import Job
from trainer.run.sweeps import variants

router = Router(tags=["runs"])


class NewRun(Posted):
    name: Name
    config: dict[str, Any] | None = None


class NewSweep(Posted):
    name: Name
    config: dict[str, Any] = {}
    vary: dict[str, list[Any]] = Field({}, description="Maps each dotted setting to the values that it takes.")
    seeds: int = Field(1, ge=1, description="How many seeds, counting up from the config's.")
    checkpoint_id: int | None = Field(None, description="Makes each run a fork, which `config` then changes.")


class RunOut(Schema):
    id: int
    name: str
    owner: str = Field(validation_alias="owner.username")
    job: str
    status: Status
    step: int
    steps: int
    phase: str
    attempt: int
    cause: str
    created_at: datetime
    tags: list[str]
    archived: bool
    disk_bytes: int
    parent_id: int | None
    forked_at_step: int | None
    config: dict[str, Any] | None
    client_id: str = Field(description="The id by which `rankwise.init` resumes it, or empty.")
    trainer: str = Field(description="The other trainer that logs it, such as `trl`, or empty.")
    trainer_config: dict[str, Any] | None = Field(description="That trainer's settings. `config` is then null.")


class SweepOut(Schema):
    id: int = Field(description="The id of its first run.")
    tag: str
    items: list[RunOut]
    count: int


@router.get("runs", response=list[RunOut])
@paginate
def list_runs(request: HttpRequest, job: Job = "train", tag: str = "") -> QuerySet[Run]:
    """Lists the runs, or the jobs of one kind, newest first."""
    runs = Run.objects.filter(job=job).select_related("owner")
    return runs.filter(tags__contains=[storable(tag)]) if tag else runs


@router.post("runs", response={201: RunOut})
def create_run(request: HttpRequest, new: NewRun) -> Run:
    """Queues a run. Without a config, it opens a run that another trainer feeds."""
    if new.config is None:
        return lifecycle.open_fed_run(new.name, signed_in(request))
    return launch.launch(new.name, parse_config(new.config), signed_in(request))


@router.post("sweeps", response={201: SweepOut})
def create_sweep(request: HttpRequest, new: NewSweep) -> dict[str, object]:
    """Queues a run for every combination of the values in `vary` and every seed."""
    start = None if new.checkpoint_id is None else checkpoints.forkable_or_404(new.checkpoint_id)
    config = (start.run.run_config if start else RunConfig()).changed(**new.config)
    runs = launch.launch_sweep(new.name, variants(config, new.vary, new.seeds), signed_in(request), start)
    return {"id": runs[0].pk, "tag": runs[0].tags[0], "items": runs, "count": len(runs)}


@router.post("imports", response={201: RunOut})
def import_files(
    request: HttpRequest,
    files: File[list[UploadedFile]],
    name: Form[str] = "",
    pass_reward: Form[FiniteFloat | None] = None,
    reward_columns: Form[str] = "",
) -> Run:
    """Queues the import of rollouts and curves as one run, which finishes once a worker has read them."""
    pass_reward = PASS_REWARD if pass_reward is None else pass_reward
    return queue_import(files, name, pass_reward, reward_columns, signed_in(request))


@router.get("runs/{int:run_id}", response=RunOut)
def get_run(request: HttpRequest, run_id: int) -> Run:
    """Returns a run or a job."""
    return get_object_or_404(Run, pk=run_id)


@router.patch("runs/{int:run_id}", response=RunOut)
def change_run(request: HttpRequest, run_id: int, changes: RunChange) -> Run:
    """Renames, tags, archives or restores a run."""
    lifecycle.edit(get_object_or_404(Run, pk=run_id), changes, signed_in(request))
    return Run.objects.get(pk=run_id)


@router.delete("runs/{int:run_id}", response={204: None})
def delete_run(request: HttpRequest, run_id: int) -> None:
    """Deletes a run with its curves, groups, annotations and files. Only its owner or an admin may."""
    deletion.delete_run(get_object_or_404(Run, pk=run_id), signed_in(request))


@router.post("runs/{int:run_id}/pause", response=RunOut)
def pause_run(request: HttpRequest, run_id: int) -> Run:
    """Pauses a run. It stays `running` until it has finished its step and written a checkpoint."""
    return _control(request, run_id, "pause")


@router.post("runs/{int:run_id}/resume", response=RunOut)
def resume_run(request: HttpRequest, run_id: int) -> Run:
    """Queues a paused, stopped or failed run to go on from its last checkpoint, unless that was deleted."""
    return _control(request, run_id, "resume")


@router.post("runs/{int:run_id}/stop", response=RunOut)
def stop_run(request: HttpRequest, run_id: int) -> Run:
    """Stops a run. It stays `running` until its trainer has halted."""
    return _control(request, run_id, "stop")


def _control(request: HttpRequest, run_id: int, command: str) -> Run:
    if refusal := lifecycle.control(run := get_object_or_404(Run, pk=run_id), command, signed_in(request)):
        raise HttpError(409, refusal)
    return run
