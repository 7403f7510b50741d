"""The pages of workers and their queue, of disk use, and of who did what."""

from importlib.metadata import version

from django.db import connection
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from dashboard.accounts.gate import signed_in
from dashboard.activity.log import Filter
from dashboard.fleet import workers
from dashboard.pages.inputs import id_of, page_of, showing_refusal
from dashboard.runs.models import Run, Status, Worker
from dashboard.tasksets.models import CheckStatus, TaskSet

EXPLAINED_RUNS = 10  # Saying why a run waits goes through the whole queue.
RUNS_PER_PAGE = 100
ACTIONS_PER_PAGE = 100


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
    with showing_refusal(request):
        if command == "forget":
            workers.forget(worker, signed_in(request))
        else:
            workers.drain(worker, command == "drain", signed_in(request))
    return redirect("workers")


def storage(request: HttpRequest) -> HttpResponse:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_database_size(current_database())")
        (database,) = cursor.fetchone()
    runs = Run.objects.select_related("owner").defer("traceback").order_by("-disk_bytes", "-pk")
    context = {
        "database": database,
        "files": runs.aggregate(sum=Sum("disk_bytes", default=0))["sum"],
        "page": page_of(request, runs, RUNS_PER_PAGE),
    }
    return render(request, "team/storage.html", context)


def activity(request: HttpRequest) -> HttpResponse:
    wanted = Filter.model_construct(person=request.GET.get("person", ""), run=id_of(request.GET.get("run")))
    page = page_of(request, wanted.actions(), ACTIONS_PER_PAGE)
    runs = Run.objects.only("job").in_bulk({action.run_id for action in page} - {None})
    rows = [(action, runs.get(action.run_id)) for action in page]
    return render(request, "team/activity.html", {"page": page, "rows": rows, "filtered": wanted != Filter()})
