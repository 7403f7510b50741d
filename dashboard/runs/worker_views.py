"""The Workers page: what each has and does, and the queue."""

from importlib.metadata import version

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from dashboard.accounts.gate import signed_in
from dashboard.posts import id_of
from dashboard.runs import workers
from dashboard.runs.models import Run, Status, Worker
from dashboard.tasksets.models import CheckStatus, TaskSet
from rankwise.errors import InputError

EXPLAINED_RUNS = 10  # Saying why a run waits goes through the whole queue.


def worker_list(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        return _act(request)
    ours = Run.objects.configured().select_related("owner", "forked_from").order_by("pk")
    running, queued = list(ours.filter(status=Status.RUNNING)), ours.filter(status=Status.QUEUED)
    context = {
        "workers": [(one, [run for run in running if run.worker == one.name]) for one in Worker.objects.all()],
        "queue": [(run, place < EXPLAINED_RUNS and workers.why_waiting(run)) for place, run in enumerate(queued)],
        "checks": TaskSet.objects.filter(check_status=CheckStatus.QUEUED).select_related("owner").order_by("pk"),
        "version": version("rankwise"),
    }
    return render(request, "team/workers.html", context)


def _act(request: HttpRequest) -> HttpResponse:
    command, _, worker_id = request.POST.get("command", "").partition(" ")
    worker = get_object_or_404(Worker, pk=id_of(worker_id) or 0)
    try:
        if command == "forget":
            workers.forget(worker, signed_in(request))
        else:
            workers.drain(worker, command == "drain", signed_in(request))
    except InputError as error:
        messages.error(request, str(error))
    return redirect("workers")
