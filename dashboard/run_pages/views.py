"""A run's own tabs, its buttons, and the page that deletes it."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from dashboard.accounts.gate import signed_in
from dashboard.diagnosis.causes import diagnose
from dashboard.fleet import deletion
from dashboard.graders import catalog as graders
from dashboard.jobs.results import figures_of
from dashboard.pages import schema
from dashboard.pages.downloads import text_download
from dashboard.pages.inputs import page_of
from dashboard.review.models import Annotation, Ranking
from dashboard.rollouts.models import Group
from dashboard.runs import checkpoints, lifecycle
from dashboard.runs.models import Run
from dashboard.tabs import TABS, render_tab

LOG_LINES_PER_PAGE = 500
LATEST_GROUPS = 8


def curves(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    if run.get_absolute_url() != request.path:  # A job without curves.
        return redirect(run)
    trained = run.group_set.filter(use__in=("trained", "imported"), superseded=False).defer(*Group.LARGE_FIELDS)
    latest = trained.order_by("-number")[:LATEST_GROUPS]
    causes = diagnose(run)
    explained = {cause.alert_kind for cause in causes}
    return render_tab(request, run, "runs/curves.html", groups=latest, causes=causes, explained=explained)


def checkpoint_list(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    rows = [(checkpoint, checkpoints.folder_here(checkpoint)) for checkpoint in checkpoints.kept(run)]
    offspring = Run.objects.filter(forked_from__run=run)
    evaluations = [(job, figures_of(job)) for job in offspring.filter(job="evaluate")]
    forks = offspring.filter(job="train")
    return render_tab(request, run, "runs/checkpoints.html", checkpoints=rows, forks=forks, evaluations=evaluations)


def config(request: HttpRequest, run_id: int) -> HttpResponse:
    run = _configured_run(run_id)
    topics = schema.topics_of(run.job, schema.typed_values(graders.resolved(run.run_config)))
    return render_tab(request, run, "runs/config.html", topics=topics, toml=run.run_config.to_toml())


def config_file(request: HttpRequest, run_id: int) -> HttpResponse:
    run = _configured_run(run_id)
    return text_download(graders.resolved(run.run_config).to_toml(with_defaults=True), run.name, "toml")


def log(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    page = page_of(request, run.logline_set.order_by("-number"), LOG_LINES_PER_PAGE)
    return render_tab(request, run, "runs/log.html", page=page)


@require_POST
def control(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    command = request.POST.get("command", "")
    if command not in lifecycle.COMMANDS:
        return HttpResponseBadRequest("The command must be pause, resume or stop.")
    if refusal := lifecycle.control(run, command, signed_in(request)):
        messages.warning(request, refusal)
    tab = request.POST.get("tab", "")
    return redirect(tab, run.pk) if tab in TABS else redirect(run)


def _configured_run(run_id: int) -> Run:
    run = get_object_or_404(Run, pk=run_id)
    if run.is_fed:
        raise Http404
    return run


def delete(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    lifecycle.check_owner(run, signed_in(request), "delete")
    try:
        match request.POST.get("command"):
            case "run":
                deletion.delete_run(run, signed_in(request))
                messages.success(request, f"“{run}” is deleted.")
                return redirect("storage")
            case "checkpoints":
                deletion.delete_checkpoints(run, signed_in(request))
                messages.success(request, f"The checkpoints of “{run}” are deleted, as soon as its worker is online.")
                return redirect("storage")
    except deletion.InUseError as error:
        messages.error(request, str(error))
    context = {
        "run": run,
        "groups": run.group_set.count(),
        "annotations": Annotation.objects.filter(group__run=run).count(),
        "rankings": Ranking.objects.filter(group__run=run).count(),
        "jobs": Run.objects.filter(cases__group__run=run).distinct(),
        "checkpoints": 0 if run.is_fed else sum(one.kind == "checkpoint" for one in checkpoints.kept(run)),
        "in_use": deletion.why_in_use(run),
    }
    return render(request, "runs/delete.html", context)
