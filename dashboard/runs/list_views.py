"""The run list, and what can be done to the runs that are ticked in it."""

from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from dashboard.accounts.gate import signed_in
from dashboard.fields import storable
from dashboard.paging import page_of
from dashboard.posts import id_of, parse
from dashboard.runs import lifecycle
from dashboard.runs.models import Run, Status
from dashboard.runs.shelving import Shelving, shelve
from dashboard.runs.summary import summarize
from rankwise.errors import InputError

RUNS_PER_PAGE = 50


def run_list(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        return _act(request)
    text, tag = (storable(request.GET.get(name, "")).strip() for name in ("q", "tag"))
    status = request.GET.get("status")
    runs = Run.objects.filter(job="train", archived=status == "archived").select_related("owner")
    if text:
        runs = runs.filter(
            Q(name__icontains=text)
            | Q(owner__username__icontains=text)
            | Q(config__model__name__icontains=text)
            | Q(tags__contains=[text])
        )
    if tag:
        runs = runs.filter(tags__contains=[tag])
    if status in Status.values:
        runs = runs.filter(status=status)
    page = page_of(request, runs, RUNS_PER_PAGE)
    context = {"page": page, "rows": summarize(list(page)), "statuses": [*Status.values, "archived"]}
    return render(request, "runs/list.html", context | {"filtered": bool(text or status or tag)})


def _act(request: HttpRequest) -> HttpResponse:
    ids = list(filter(None, map(id_of, request.POST.getlist("run"))))
    command, tag = request.POST.get("command"), request.POST.get("tag", "").strip()
    try:
        for run in Run.objects.filter(pk__in=ids):
            if command in ("archive", "restore"):
                shelve(run, Shelving(archived=command == "archive"), signed_in(request))
            elif command == "stop":
                lifecycle.control(run, "stop", signed_in(request))  # One that has ended is left so.
            else:
                kept = [other for other in run.tags if other != tag]
                shelve(run, parse(Shelving, {"tags": [*kept, tag] if command == "tag" else kept}), signed_in(request))
    except InputError as error:
        messages.error(request, str(error))
    return redirect(request.get_full_path())
