from dataclasses import replace

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from dashboard.downloads import text_download
from dashboard.rollouts import comparison
from dashboard.rollouts.members import members, passers_sum
from dashboard.rollouts.models import Group, Rollout
from dashboard.rollouts.selection import Selection
from dashboard.runs.models import Run
from dashboard.runs.views import render_tab

GROUPS_PER_PAGE = 100


def group_list(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    selection = Selection.from_query(run, request.GET)
    counts = selection.counts()
    if "use" not in request.GET and not counts["trained"]:
        selection = replace(selection, use="all")
    page = Paginator(selection.groups(), GROUPS_PER_PAGE).get_page(request.GET.get("page"))
    return render_tab(request, run, "rollouts/list.html", selection=selection, counts=counts, page=page)


def group(request: HttpRequest, group_id: int) -> HttpResponse:
    group = get_object_or_404(Group.objects.select_related("run"), pk=group_id)
    selection = Selection.from_query(group.run, request.GET, "superseded" if group.superseded else group.use)
    view = view if (view := request.GET.get("view", "")) in comparison.VIEWS else "patch"
    ranked = members(group)
    chosen = comparison.choose(ranked, request.GET.get("show", ""))
    context = {
        "group": group,
        "selection": selection,
        "view": view,
        "views": comparison.VIEWS,
        "strip": comparison.strip(ranked, chosen),
        "columns": [comparison.column(member, view) for member in chosen],
        "passers_sum": passers_sum(ranked),
    }
    return render(request, "rollouts/group.html", context | _neighbours(group, selection))


def patch_file(request: HttpRequest, rollout_id: int) -> HttpResponse:
    rollout = get_object_or_404(Rollout.objects.select_related("group"), pk=rollout_id)
    return text_download(rollout.record.patch, f"{rollout.group.task}-{rollout.pk}", "patch")


def _neighbours(group: Group, selection: Selection) -> dict[str, int | None]:
    ids = list(selection.groups().values_list("pk", flat=True))
    if group.pk not in ids:
        return {}
    place = ids.index(group.pk) + 1
    padded = [None, *ids, None]
    return {"place": place, "total": len(ids), "previous": padded[place - 1], "next": padded[place + 1]}
