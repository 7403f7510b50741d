"""What the workers say of themselves, and what that means for a run."""

from datetime import timedelta

from django.utils import timezone

from dashboard.runs.models import Run, Status, Worker
from trainer.config import RunConfig

SILENCE = timedelta(seconds=30)  # A worker that has said nothing for this long is gone.


def announce(name: str, cuda_devices: int, sandbox_problem: str) -> None:
    facts = {"cuda_devices": cuda_devices, "sandbox_problem": sandbox_problem, "seen_at": timezone.now()}
    Worker.objects.update_or_create(name=name, defaults=facts)


def obstacle(config: RunConfig | None = None) -> str:
    """Why no worker could do a job now, or "" if one could."""
    online = list(Worker.objects.filter(seen_at__gte=timezone.now() - SILENCE))
    sandboxed = [worker for worker in online if not worker.sandbox_problem]
    if not online:
        return "No worker is online. Start one with: rankwise worker"
    if not sandboxed:
        return f"No worker has a sandbox. {online[0].name} says: {online[0].sandbox_problem}"
    if config and config.model.device == "cuda" and not any(worker.cuda_devices for worker in sandboxed):
        return "The device is cuda, but no worker has a GPU. Start a worker that has one, or choose auto."
    return ""


def why_waiting(run: Run) -> str:
    """Why a run that should be moving is not, or "" if nothing holds it up."""
    if run.status == Status.RUNNING and run.heartbeat_at and run.heartbeat_at < timezone.now() - SILENCE:
        return f"Worker {run.worker} has gone silent. Check that it is still running."
    if run.status != Status.QUEUED:
        return ""
    if reason := obstacle(run.run_config):
        return reason
    ahead = Run.objects.filter(status=Status.RUNNING, config__isnull=False).first()
    return f"Waiting for a free worker. {ahead.worker} is busy with “{ahead.name}”." if ahead else ""
