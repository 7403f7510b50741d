from collections.abc import AsyncIterator
from dataclasses import replace

from asgiref.sync import sync_to_async
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render

from dashboard.downloads import streamed_download, text_download
from dashboard.graders import catalog as graders
from dashboard.rollouts import comparison
from dashboard.rollouts.cases import CaseWriter
from dashboard.rollouts.members import members, passers_sum
from dashboard.rollouts.models import Group, Rollout
from dashboard.rollouts.selection import Selection
from dashboard.runs.models import Run
from dashboard.runs.views import render_tab

GROUPS_PER_PAGE = 100
EXPORT_BATCH = 50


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
    regrades = list(group.regrades.select_related("job").defer(*Group.LARGE_FIELDS).order_by("job"))
    regrade = next((one for one in regrades if str(one.job_id) == request.GET.get("regrade")), None)
    verdict, ranked = (regrade or group).verdict, members(group, regrade)
    sittings = comparison.sittings(verdict, ranked)
    views = {name: label for name, label in comparison.VIEWS.items() if name != "grader" or sittings}
    view = view if (view := request.GET.get("view", "")) in views else "patch"
    chosen = comparison.choose(ranked, request.GET.get("show", ""))
    context = {
        "group": group,
        "regrades": regrades,
        "regrade": regrade,
        "verdict": verdict,
        "credit": (regrade or group).credit,
        "saved_grader": verdict and graders.find(verdict.grader),
        "selection": selection,
        "view": view,
        "views": views,
        "strip": comparison.strip(ranked, chosen),
        "columns": [comparison.column(member, view) for member in chosen],
        "sittings": sittings,
        "passers_sum": passers_sum(ranked),
    }
    if regrade:
        ids = list(regrade.job.regrade_set.order_by(*regrade.ORDER).values_list("group_id", flat=True))
    else:
        ids = list(selection.groups().values_list("pk", flat=True))
    onward = f"regrade={regrade.job_id}" if regrade else selection.query
    return render(request, "rollouts/group.html", context | _neighbours(group, ids) | {"onward": onward})


def export(request: HttpRequest, run_id: int) -> StreamingHttpResponse:
    """The groups that the list shows, oldest first, with their tasks. `rankwise grade` reads the file."""
    run = get_object_or_404(Run, pk=run_id)
    ids = list(Selection.from_query(run, request.GET, "all").groups().order_by("number").values_list("pk", flat=True))
    writer = CaseWriter()

    def lines(start: int) -> bytes:
        groups = Group.objects.filter(pk__in=ids[start : start + EXPORT_BATCH]).order_by("number")
        return b"".join(writer.line(group, group.verdict_json) for group in groups.prefetch_related("rollouts"))

    async def chunks() -> AsyncIterator[bytes]:
        for start in range(0, len(ids), EXPORT_BATCH):
            yield await sync_to_async(lines)(start)

    return streamed_download(chunks(), f"{run.name}-groups", "jsonl")


def patch_file(request: HttpRequest, rollout_id: int) -> HttpResponse:
    rollout = get_object_or_404(Rollout.objects.select_related("group"), pk=rollout_id)
    return text_download(rollout.record.patch, f"{rollout.group.task}-{rollout.pk}", "patch")


def _neighbours(group: Group, ids: list[int]) -> dict[str, int | None]:
    if group.pk not in ids:
        return {}
    place = ids.index(group.pk) + 1
    padded = [None, *ids, None]
    return {"place": place, "total": len(ids), "previous": padded[place - 1], "next": padded[place + 1]}
