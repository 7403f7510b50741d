"""Acting on a run: blocks, forks, checkpoints, alerts and exports."""

from datetime import datetime

from django.db.models import QuerySet
from django.http import HttpRequest, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from ninja import Router, Schema, Status
from ninja.pagination import paginate

from dashboard.accounts.gate import signed_in
from dashboard.alerts import webhook
from dashboard.alerts.models import Alert
from dashboard.api.runs import NewRun, RunOut
from dashboard.exports.views import download
from dashboard.fleet import deletion
from dashboard.jobs import evaluations
from dashboard.launching import launch
from dashboard.pages.inputs import Posted
from dashboard.review import blindness
from dashboard.review.models import Sight
from dashboard.runs import checkpoints
from dashboard.runs.models import Block, Checkpoint, Run
from dashboard.tasksets import blocks

router = Router(tags=["actions"])


class NewBlock(Posted):
    source: str
    task: str


class BlockOut(Schema):
    id: int
    source: str
    task: str


class CheckpointOut(Schema):
    id: int
    kind: str
    step: int
    worker: str
    path: str


class AlertOut(Schema):
    id: int
    kind: str
    step: int
    message: str
    dismissed: bool
    created_at: datetime


class NewWebhook(Posted):
    url: str


@router.get("runs/{int:run_id}/blocks", response=list[BlockOut])
@paginate
def list_blocks(request: HttpRequest, run_id: int) -> QuerySet[Block]:
    return get_object_or_404(Run, pk=run_id).blocks.order_by("pk")


@router.post("runs/{int:run_id}/blocks", response={201: BlockOut})
def block(request: HttpRequest, run_id: int, new: NewBlock) -> Status[Block]:
    """From its next step on, the run draws this task no more."""
    return Status(201, blocks.block(get_object_or_404(Run, pk=run_id), new.source, new.task, signed_in(request)))


@router.delete("blocks/{int:block_id}", response={204: None})
def unblock(request: HttpRequest, block_id: int) -> Status[None]:
    get_object_or_404(Block, pk=block_id).delete()
    return Status(204, None)


@router.get("runs/{int:run_id}/checkpoints", response=list[CheckpointOut])
@paginate
def list_checkpoints(request: HttpRequest, run_id: int) -> list[Checkpoint]:
    return checkpoints.kept(get_object_or_404(Run, pk=run_id))


@router.delete("runs/{int:run_id}/checkpoints", response={204: None})
def delete_checkpoints(request: HttpRequest, run_id: int) -> Status[None]:
    """The final model stays. The run can no longer be resumed or forked."""
    deletion.delete_checkpoints(get_object_or_404(Run, pk=run_id), signed_in(request))
    return Status(204, None)


@router.get("checkpoints/{int:checkpoint_id}/download")
def download_checkpoint(request: HttpRequest, checkpoint_id: int) -> StreamingHttpResponse:
    """A tar file, if the server shares the worker's storage."""
    return checkpoints.download(get_object_or_404(Checkpoint, pk=checkpoint_id))


@router.post("checkpoints/{int:checkpoint_id}/fork", response={201: RunOut})
def fork(request: HttpRequest, checkpoint_id: int, new: NewRun) -> Status[Run]:
    """`config` holds only the settings that change."""
    checkpoint = checkpoints.forkable_or_404(checkpoint_id)
    config = checkpoint.run.run_config.changed(**new.config or {})
    return Status(201, launch.launch(new.name, config, signed_in(request), checkpoint))


@router.post("checkpoints/{int:checkpoint_id}/evaluate", response={201: RunOut})
def evaluate(request: HttpRequest, checkpoint_id: int, new: NewRun) -> Status[Run]:
    """`config` holds only the settings that change, such as tasks.held_out. The job's series are the result."""
    checkpoint = checkpoints.forkable_or_404(checkpoint_id)
    config = evaluations.starting_config(checkpoint).changed(**new.config or {})
    return Status(201, evaluations.queue_evaluation(checkpoint, config, signed_in(request), new.name))


@router.get("runs/{int:run_id}/alerts", response=list[AlertOut])
@paginate
def list_alerts(request: HttpRequest, run_id: int) -> QuerySet[Alert]:
    return get_object_or_404(Run, pk=run_id).alerts.all()


@router.post("alerts/{int:alert_id}/dismiss", response=AlertOut)
def dismiss_alert(request: HttpRequest, alert_id: int) -> Alert:
    Alert.objects.filter(pk=alert_id).update(dismissed=True)
    return get_object_or_404(Alert, pk=alert_id)


@router.put("webhook", response={204: None})
def set_webhook(request: HttpRequest, new: NewWebhook) -> Status[None]:
    """For admins. An empty address turns it off."""
    webhook.configure(new.url.strip(), request.build_absolute_uri("/"), signed_in(request))
    return Status(204, None)


@router.get("runs/{int:run_id}/exports/{file}", url_name="export")
def export(request: HttpRequest, run_id: int, file: str) -> StreamingHttpResponse:
    """One of the files on the run's Export tab, such as curves.csv or rollouts.parquet."""
    response = download(run := get_object_or_404(Run, pk=run_id), file)
    if not file.startswith(("curves.", "annotations.")):  # The others hold ranks.
        blindness.mark_verdicts_shown(signed_in(request), run.group_set.values_list("pk", flat=True), Sight.UNKNOWN)
    return response
