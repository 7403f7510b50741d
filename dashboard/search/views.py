"""The search page: across all runs, or as a tab of one, where a search can be saved as a curve."""

from typing import get_args
from urllib.parse import urlencode

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from dashboard.accounts.gate import signed_in
from dashboard.metrics.plots import Line, Plots
from dashboard.posts import parse_form
from dashboard.rollouts.models import Group
from dashboard.runs.models import Run
from dashboard.runs.views import render_tab
from dashboard.search import saved
from dashboard.search.passages import PART_NAMES
from dashboard.search.queries import Search, excerpts, time_limit
from trainer.errors import InputError
from trainer.records import Outcome, Tier

HITS_PER_PAGE = 50
FILTERS = (
    ("outcome", "Any outcome", get_args(Outcome)),
    ("tier", "Any tier", get_args(Tier)),
    ("use", "Any use", ("trained", "dropped", "evaluation")),
)


def search_all(request: HttpRequest) -> HttpResponse:
    return render(request, "search/all.html", _results(request, None))


def search_tab(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    if request.method == "POST":
        try:
            saved.save(run, parse_form(Search, request.GET), parse_form(saved.Naming, request.POST), signed_in(request))
        except InputError as error:
            messages.error(request, str(error))
        return redirect(request.get_full_path())
    searches = [(one, saved.curve(one), _link(run, one.query)) for one in run.searches.select_related("owner")]
    polled = "HX-Request" in request.headers  # A poll refreshes the saved searches, and must not search again.
    return render_tab(request, run, "search/tab.html", searches=searches, **({} if polled else _results(request, run)))


def curves(request: HttpRequest, run_id: int) -> JsonResponse:
    run, plots = get_object_or_404(Run, pk=run_id), Plots()
    for one in run.searches.all():
        curve, link = saved.curve(one), f"{_link(run, one.query)}&step="
        plots.add(one.name, Line("share of rollouts", curve.steps, curve.shares, curve.times, link), from_zero=True)
        plots.add(
            f"{one.name}: advantage", Line("mean of its matches", curve.steps, curve.advantages, curve.times, link)
        )
    return plots.response()


@require_POST
def change(request: HttpRequest, run_id: int, search_id: int) -> HttpResponse:
    search = get_object_or_404(Run, pk=run_id).searches.filter(pk=search_id)
    if request.POST.get("command") == "retry":
        search.update(fault="")
    else:
        search.delete()
    return redirect("run_search", run_id)


def _link(run: Run, query: dict[str, object]) -> str:
    return f"{reverse('run_search', args=[run.pk])}?{urlencode(query, doseq=True)}"


def _results(request: HttpRequest, run: Run | None) -> dict[str, object]:
    filters = [(name, blank, values, request.GET.get(name)) for name, blank, values in FILTERS]
    context: dict[str, object] = {"parts": PART_NAMES, "chosen_parts": request.GET.getlist("part"), "filters": filters}
    try:
        if (search := parse_form(Search, request.GET)) == Search():
            return context
        found = search.rollouts().filter(group__run=run) if run else search.rollouts()
        found = found.select_related("group__run").defer(
            "record_json", *(f"group__{name}" for name in Group.LARGE_FIELDS)
        )
        with time_limit():
            page = Paginator(found, HITS_PER_PAGE).get_page(request.GET.get("page"))
            shown = excerpts(search, list(page))
    except InputError as error:
        return context | {"error": str(error)}
    return context | {"searched": True, "page": page, "hits": [(rollout, shown[rollout.pk]) for rollout in page]}
