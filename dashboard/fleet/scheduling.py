"""Decides which waiting runs a worker starts now, and says why the others wait. Workers and pages both ask here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dashboard.graders.catalog import resolved
from dashboard.runs.models import Run, Status
from trainer.run.hardware import Gpu, Machine, Needs, count_gpus, misfit, needs_of


@dataclass(frozen=True)
class WaitingRun:
    run: Run
    needs: Needs
    delay: str  # Empty if it can start now.


def waiting_runs(
    worker: str, machine: Machine, free: Sequence[Gpu], has_files: Callable[[Run], bool]
) -> Iterator[WaitingRun]:
    """The runs that fit the worker, oldest first. A small run never overtakes one that is waiting for GPUs."""

    def needs_here(run: Run) -> Needs:
        return needs_of(resolved(run.run_config), run.job, machine)

    ours = Run.objects.configured().select_related("forked_from").order_by("pk")
    under_way = list(ours.filter(status=Status.RUNNING))
    # The CPU has two lanes, so that a short job on stored groups waits for no training.
    on_cpu = {run.is_grading_job: run for run in under_way if run.worker == worker and not needs_here(run).gpus}
    first_in_line = None
    for run in ours.filter(status=Status.QUEUED):
        if misfit(resolved(run.run_config), run.job, machine) or not has_files(run):
            continue
        needs, delay = needs_here(run), ""
        fitting = needs.large_enough(free)
        if rival := next((other for other in under_way if _need_the_same_server(run, other)), None):
            delay = (
                f"“{rival}” is using the vLLM server {run.run_config.vllm.endpoint}, and full weights need it alone."
            )
        elif not needs.gpus:
            ahead = on_cpu.setdefault(run.is_grading_job, run)
            delay = "" if ahead is run else f"{worker} is busy with “{ahead}”."
        elif needs.gpus > len(fitting):
            delay = f"{worker} has {len(fitting)} of {count_gpus(len(machine.gpus))} free, and this needs {needs.gpus}."
            first_in_line = first_in_line or run
        elif first_in_line:
            delay = f"{worker} keeps its free GPUs for “{first_in_line}”, which was queued first."
        if not delay:
            under_way.append(run)
            free = [gpu for gpu in free if gpu not in fitting[: needs.gpus]]
        yield WaitingRun(run, needs, delay)


def _need_the_same_server(*runs: Run) -> bool:
    """Full weights replace the model of a server that is already running, for all of its users."""
    first, second = (run.run_config for run in runs)
    both_sample = all(run.job in ("train", "evaluate") for run in runs)
    share_a_server = both_sample and first.vllm.endpoint == second.vllm.endpoint != ""
    return share_a_server and "full" in (first.model.weights, second.model.weights)
