"""A run's list of groups, and the group page."""

from typing import get_args

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from dashboard.accounts.gate import signed_in
from dashboard.downloads import text_download
from dashboard.graders import catalog as graders
from dashboard.jobs.models import Regrade
from dashboard.paging import page_of
from dashboard.posts import id_of
from dashboard.review import rankings, sightings
from dashboard.review.models import Label
from dashboard.rollouts import blocks, bodies, comparison, counterexamples, tasks
from dashboard.rollouts.members import members, passers_sum
from dashboard.rollouts.models import Group, Rollout
from dashboard.rollouts.overlay import OVERLAYS
from dashboard.rollouts.places import place_in
from dashboard.rollouts.selection import Selection
from dashboard.runs.models import Run
from dashboard.runs.tabs import render_tab
from dashboard.tasksets import rubric_views
from rankwise.errors import InputError
from rankwise.records import Flag, GroupKind, Tier

GROUPS_PER_PAGE = 100


def group_list(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    selection = Selection.from_query(request.GET)
    counts = selection.counts(run)
    if "use" not in request.GET and not counts["trained"]:
        selection = selection.model_copy(update={"use": "all"})
    groups = selection.groups(run).defer(*Group.LARGE_FIELDS)
    offered = {
        ("kind", "Any outcome"): get_args(GroupKind),
        ("tier", "Any tier"): get_args(Tier),
        ("flag", "Any flag"): (*get_args(Flag), "hack_attempt", "counterexample", "fallback"),
        ("source", "Any task set"): ()
        if run.is_fed
        else dict.fromkeys([*run.run_config.tasks.train, *run.run_config.tasks.held_out]),
        ("review", "Any review state"): ("unreviewed", "ranked", "annotated"),
        ("label", "Any label"): Label.objects.values_list("name", flat=True),
    }
    return render_tab(
        request,
        run,
        "rollouts/list.html",
        selection=selection,
        counts=counts,
        filters=[
            (name, blank, values, getattr(selection, name)) for (name, blank), values in offered.items() if values
        ],
        page=page_of(request, groups, GROUPS_PER_PAGE),
    )


def group(request: HttpRequest, group_id: int) -> HttpResponse:
    group = get_object_or_404(Group.objects.select_related("run").prefetch_related("rollouts"), pk=group_id)
    selection = Selection.from_query(request.GET, "superseded" if group.superseded else group.use)
    regrades = list(group.regrades.select_related("job").defer(*Group.LARGE_FIELDS).order_by("job"))
    regrade = next((one for one in regrades if str(one.job_id) == request.GET.get("regrade")), None)
    verdict, people = (regrade or group).verdict, rankings.latest(group.rankings.select_related("author"))
    sightings.note_page(signed_in(request), group, regrade, with_rankings=bool(people))
    context = {
        "group": group,
        "regrades": regrades,
        "regrade": regrade,
        "verdict": verdict,
        "credit": (regrade or group).credit,
        "saved_grader": verdict and graders.find(verdict.grader),
        "selection": selection,
        "labels": Label.objects.filter(retired=False),
        "people": [(ranking, ranking.ranks) for ranking in people],
        "has_ranked": any(ranking.author == signed_in(request) for ranking in people),
        "has_task_page": not group.superseded or tasks.groups_of(group.run, group.source, group.task).exists(),
        "rubric_url": verdict
        and verdict.rubric
        and rubric_views.address_for(group.source, group.task, group.statement),
    }
    return render(
        request,
        "rollouts/group.html",
        context | _body(request, group, regrade) | _neighbours(group, selection, regrade),
    )


@require_POST
def add_test(request: HttpRequest, group_id: int) -> HttpResponse:
    """The query is that of the group page, which the person returns to."""
    group, offer = get_object_or_404(Group, pk=group_id), request.POST.get("counterexample", "")
    job = id_of(request.POST.get("regrade"))
    regrade = get_object_or_404(group.regrades, job=job) if job else None
    page = f"{group.get_absolute_url()}?{request.GET.urlencode()}".removesuffix("?")
    try:
        counterexamples.add(group, regrade, offer, signed_in(request))
    except InputError as error:
        messages.error(request, str(error))
        return redirect(page)
    return redirect(f"{page}#counterexample-{offer}")


def patch_file(request: HttpRequest, rollout_id: int) -> HttpResponse:
    rollout = get_object_or_404(Rollout.objects.select_related("group"), pk=rollout_id)
    return text_download(rollout.record.patch, f"{rollout.group.task}-{rollout.pk}", "patch")


def _body(request: HttpRequest, group: Group, regrade: Regrade | None) -> dict[str, object]:
    ranked = members(group, regrade)
    sittings = comparison.sittings((regrade or group).verdict, ranked)
    views = {name: label for name, label in comparison.VIEWS.items() if name != "grader" or sittings}
    has_patches = not group.run.is_fed or any(one.rollout.patch for one in ranked)
    view = view if (view := request.GET.get("view", "")) in views else "patch" if has_patches else "transcript"
    overlay = overlay if (overlay := request.GET.get("overlay", "")) in OVERLAYS else ""
    chosen = comparison.choose(ranked, request.GET.get("show", ""))
    columns = [] if view in ("difference", "grader") else [bodies.of_member(one, view, overlay) for one in chosen]
    others = chosen[1:] if view == "difference" else []
    offers = counterexamples.offers(group, ranked)
    return {
        "offers": offers,
        "view": view,
        "views": views,
        "overlay": overlay,
        "overlays": OVERLAYS,
        "strip": comparison.strip(ranked, chosen),
        "columns": columns,
        "best": chosen[0] if chosen else None,
        "room": blocks.room_of_each(len(columns or others or sittings)),
        "differences": [(other, comparison.difference_body(group, chosen[0], other)) for other in others],
        "sittings": sittings,
        "passers_sum": passers_sum(ranked),
    }


def _neighbours(group: Group, selection: Selection, regrade: Regrade | None) -> dict[str, object]:
    """In the list that the person came from."""
    if regrade:
        found = place_in(regrade.job.regrade_set.order_by(*regrade.ORDER), regrade, "group_id")
    else:
        found = place_in(selection.groups(group.run), group, "pk")
    return found and found | {"onward": f"regrade={regrade.job_id}" if regrade else selection.query}
