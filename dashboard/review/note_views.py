"""A group's annotations, as the part of its page that keeps itself up to date, and the team's labels."""

from django.db.models import Count
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from dashboard.accounts.gate import signed_in
from dashboard.posts import id_of, parse_form
from dashboard.review import annotations
from dashboard.review.models import Annotation, Label
from dashboard.rollouts.models import Group
from rankwise.errors import InputError


def notes(request: HttpRequest, group_id: int) -> HttpResponse:
    group = get_object_or_404(Group.objects.only("pk"), pk=group_id)
    if doomed := id_of(request.POST.get("delete")):
        group.annotations.filter(pk=doomed, author=signed_in(request)).delete()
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
