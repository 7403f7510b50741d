"""What a page of a group left out to stay small: a block of one of its lists, or one long text."""

from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from dashboard.accounts.gate import signed_in
from dashboard.group_pages import counterexamples, layout
from dashboard.jobs.models import Regrade
from dashboard.pages.formats import code_blocks
from dashboard.pages.inputs import id_of
from dashboard.review import blindness
from dashboard.rollouts import listings
from dashboard.rollouts.listings import OVERLAYS, Block, room_of_each
from dashboard.rollouts.members import members
from dashboard.rollouts.models import Group


def part(request: HttpRequest, group_id: int, owner: str, listing: str, start: int, stop: int) -> HttpResponse:
    """`owner` is the name of a body. The query is that of the page, since the links in a block build on it."""
    group, regrade = _judged(request, group_id)
    kind, *rest = owner.split("-")
    try:
        body = _body(request, group, regrade, kind, [int(number) for number in rest])
    except (LookupError, ValueError):
        raise Http404 from None
    if not (entries := body.lists.get(listing, ())[start:stop]):
        raise Http404
    context = {
        "group": group,
        "regrade": regrade,
        "body": body,
        "one": body.member,
        "block": Block(entries, start),
        "room": room_of_each(1),
        "offers": counterexamples.offers(group, [body.member]) if body.member else (),
    }
    return render(request, f"rollouts/blocks/{listings.kind_of(listing)}.html", context)


def text(request: HttpRequest, group_id: int) -> HttpResponse:
    """`at` is a dotted path such as "statement.0", "rollouts.7.turns.0.text" or "verdict.note"."""
    group, regrade = _judged(request, group_id)
    root, *steps = request.GET.get("at", "").split(".")
    found: Any = group.statement if root == "statement" else None
    try:
        if root == "statement" and steps:
            found = [piece for piece, _ in code_blocks(group.statement.strip())]
        elif root == "rollouts":
            found = get_object_or_404(group.rollouts, pk=id_of(steps.pop(0)) or 0).record.model_dump()
        elif root == "verdict" and (verdict := (regrade or group).verdict):
            blindness.mark_page_shown(signed_in(request), group, regrade)
            found = verdict.model_dump()
        for step in steps:  # A number is a place, also among a call's arguments, whose names may hold anything.
            values = list(found.values()) if isinstance(found, dict) else found
            found = values[int(step)] if step.isdecimal() else found[step]
    except (LookupError, TypeError, ValueError):
        raise Http404 from None
    if not isinstance(found, str):
        raise Http404
    return HttpResponse(found, content_type="text/plain; charset=utf-8")


def _judged(request: HttpRequest, group_id: int) -> tuple[Group, Regrade | None]:
    group, job = get_object_or_404(Group, pk=group_id), id_of(request.GET.get("regrade"))
    return group, group.regrades.filter(job=job).first() if job else None


def _body(request: HttpRequest, group: Group, regrade: Regrade | None, kind: str, ids: list[int]) -> listings.Body:
    if kind == "candidate":
        return listings.of_candidate(ids[0], get_object_or_404(group.rollouts, pk=ids[0]).record)
    blindness.mark_page_shown(signed_in(request), group, regrade)
    ranked = members(group, regrade)
    if kind == "grader":
        return dict(enumerate(layout.sessions((regrade or group).verdict, ranked), 1))[ids[0]].body
    by_id = {one.id: one for one in ranked}
    if kind == "difference":
        return layout.difference_body(group, by_id[ids[0]], by_id[ids[1]])
    if kind not in layout.VIEWS:
        raise Http404
    overlay = request.GET.get("overlay", "")
    return listings.of_member(by_id[ids[0]], kind, overlay if overlay in OVERLAYS else "")
