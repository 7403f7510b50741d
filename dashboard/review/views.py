"""A run's Review tab, the page where a person ranks a group blind, a group's annotations, and the team's labels."""

from collections import defaultdict

from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from dashboard.accounts.gate import signed_in
from dashboard.pages.inputs import id_of, page_of, parse_form, showing_refusal
from dashboard.review import annotations, blindness, queues, rankings
from dashboard.review.agreement import agreement, differences
from dashboard.review.models import Annotation, Label, Queue, QueueKind, Ranking
from dashboard.rollouts import listings
from dashboard.rollouts.members import Member, members
from dashboard.rollouts.models import Group, Rollout
from dashboard.runs.models import Run
from dashboard.tabs import render_tab
from rankwise.credit.agreement import ranks_of
from rankwise.diffs import overview
from rankwise.errors import InputError

ROWS_PER_PAGE = 30


def review_tab(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    if to_delete := id_of(request.POST.get("delete")):
        for queue in run.queue_set.filter(pk=to_delete):
            queues.delete(queue, signed_in(request))
        return redirect("run_review", run.pk)
    if request.method == "POST":
        with showing_refusal(request):
            queues.create(run, parse_form(queues.NewQueue, request.POST), signed_in(request))
            return redirect("run_review", run.pk)
    figures = agreement(run)
    notes = Annotation.objects.filter(group__run=run).with_context().select_related("group")
    return render_tab(
        request,
        run,
        "review/tab.html",
        queues=[(queue, *queues.progress(queue)) for queue in run.queue_set.select_related("owner")],
        kinds=QueueKind.choices,
        agreement=figures,
        page=page_of(request, figures.disagreements, ROWS_PER_PAGE),
        notes=notes.defer("group__verdict_json").order_by("-pk")[:ROWS_PER_PAGE],
    )


@require_POST
def next_in_queue(request: HttpRequest, queue_id: int) -> HttpResponse:
    queue = get_object_or_404(Queue, pk=queue_id)
    if group_id := queues.take(queue, signed_in(request), id_of(request.POST.get("skip"))):
        return redirect(reverse("rank", args=[group_id], query={"queue": queue.pk}))
    messages.success(request, f"“{queue}” has nothing more for you.")
    return redirect("run_review", queue.run_id)


def rank(request: HttpRequest, group_id: int) -> HttpResponse:
    """Nothing of the verdict reaches the browser until this person has ranked."""
    group, person = get_object_or_404(Group.objects.select_related("run"), pk=group_id), signed_in(request)
    queue = group.run.queue_set.filter(pk=id_of(request.GET.get("queue")) or 0).first()
    context: dict[str, object] = {"group": group, "queue": queue, "progress": queue and queues.progress(queue)}
    candidates = rankings.candidates(group, person)
    given = [id_of(request.POST.get(f"rank-{number}")) or 0 for number in range(1, len(candidates) + 1)]
    own = list(group.rankings.filter(author=person))
    if "withdraw" in request.POST:
        rankings.withdraw(group, person)
        return redirect(group)
    if request.method == "POST" and given and all(given):
        ties = defaultdict[int, list[int]](list)
        for place, alike in zip(given, candidates, strict=True):
            ties[place] += [rollout.pk for rollout in alike]
        rankings.rank(group, [ties[place] for place in sorted(ties)], person)
        return redirect(f"{request.path}?queue={queue.pk}" if queue else request.path)
    if request.method == "POST":
        messages.error(request, "Give every candidate a rank.")
    elif own and "again" not in request.GET:
        return render(request, "review/ranked.html", context | _side_by_side(group, own))
    elif own:
        places = {pk: place for place, tie in enumerate(own[-1].order, 1) for pk in tie}
        given = [places.get(alike[0].pk, 0) for alike in candidates]
    patches = [alike[0].record.patch for alike in candidates]
    cards = [_card(alike, place, patches) for alike, place in zip(candidates, given, strict=True)]
    context |= {"cards": cards, "room": listings.room_of_each(len(cards)), "first": own[0] if own else None}
    return render(request, "review/rank.html", context | {"sight": blindness.next_sight(group, person)})


def _card(alike: list[Rollout], rank: int, patches: list[str]) -> dict[str, object]:
    record = alike[0].record
    shown = {"rollout": record, "body": listings.of_candidate(alike[0].pk, record)}
    return shown | {"count": len(alike), "rank": rank or "", "first_alike": patches.index(record.patch) + 1}


def _side_by_side(group: Group, own: list[Ranking]) -> dict[str, object]:
    """The person's last ranking against the group's own verdict, and their first beside it if they have two."""
    last, first = own[-1].ranks, own[0].ranks if own[1:] else {}
    graded = ranks_of(group.verdict) if group.verdict else {}
    ranked = sorted((one for one in members(group) if one.rollout.id in last), key=lambda one: last[one.rollout.id])
    shared = {name: rank for name, rank in graded.items() if name in last}
    theirs = {name: 1 + sum(other < rank for other in shared.values()) for name, rank in shared.items()}
    opposite, tied = differences(last, graded)
    rows = [(one, *(side.get(one.rollout.id) for side in (first, last, theirs)), _files(one)) for one in ranked]
    counts = {"compared": len(shared), "opposite": opposite, "tied": tied}
    return counts | {"rows": rows, "graded": bool(graded), "last": own[-1], "first": own[0] if own[1:] else None}


def _files(member: Member) -> str:
    try:
        return overview(member.rollout.patch) if member.rollout.patch else ""
    except InputError:
        return "not a diff"


def notes(request: HttpRequest, group_id: int) -> HttpResponse:
    group = get_object_or_404(Group.objects.only("pk"), pk=group_id)
    if to_delete := id_of(request.POST.get("delete")):
        group.annotations.filter(pk=to_delete, author=signed_in(request)).delete()
    elif request.method == "POST":
        try:
            annotations.annotate(group, parse_form(annotations.NewAnnotation, request.POST), signed_in(request))
        except InputError as error:
            return HttpResponseBadRequest(str(error), content_type="text/plain; charset=utf-8")
    shown = Annotation.objects.filter(group=group).with_context()
    return render(request, "review/notes.html", {"notes": shown})


def labels(request: HttpRequest) -> HttpResponse:
    error = ""
    if request.method == "POST":
        try:
            annotations.add_label(parse_form(annotations.NewLabel, request.POST))
            return redirect("labels")
        except InputError as fault:
            error = str(fault)
    counted = Label.objects.annotate(uses=Count("annotation")).order_by("retired", "name")
    return render(request, "review/labels.html", {"labels": counted, "error": error})


@require_POST
def retire_label(request: HttpRequest, label_id: int) -> HttpResponse:
    Label.objects.filter(pk=label_id).update(retired=request.POST.get("command") == "retire")
    return redirect("labels")
