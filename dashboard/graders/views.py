"""The list of graders, and the form that saves a version of one."""

from collections.abc import Mapping

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from dashboard.accounts.gate import signed_in
from dashboard.graders import catalog, privileges
from dashboard.graders.models import GraderVersion
from dashboard.pages import schema
from dashboard.pages.inputs import id_of
from dashboard.runs.models import Run
from rankwise.settings import GraderConfig
from trainer.config import InvalidSettingsError, RunConfig, parse_config

TAKEN = "That name is taken. Choose another, or open that grader to save a new version of it."
IN_PLAIN_VIEW = ("grader.kind", "grader.model", "grader.endpoint", "grader.guidance")


def grader_list(request: HttpRequest) -> HttpResponse:
    latest = GraderVersion.objects.distinct("name").select_related("owner")
    return render(request, "graders/list.html", {"graders": latest})


def new_grader(request: HttpRequest) -> HttpResponse:
    """With ?taught_by, the form starts from the model that this job trained."""
    if not (job_id := id_of(request.GET.get("taught_by"))):
        return _edit(request, GraderConfig())
    job = get_object_or_404(Run, pk=job_id, job="teach")
    if (final := job.checkpoint_set.filter(kind="final").order_by("number").last()) is None:
        raise Http404
    return _edit(request, job.run_config.grader.model_copy(update={"model": final.path}), taught_by=job)


def grader(request: HttpRequest, name: str) -> HttpResponse:
    number = request.GET.get("version", "")
    if (shown := catalog.find(f"{name}@{number}" if number else name)) is None:
        raise Http404
    return _edit(request, shown.config, shown)


def _edit(
    request: HttpRequest, config: GraderConfig, shown: GraderVersion | None = None, taught_by: Run | None = None
) -> HttpResponse:
    name = shown.name if shown else request.POST.get("name", "").strip()
    values, errors = schema.typed_values(RunConfig(grader=config)), dict[str, str]()
    if request.method == "POST":
        values = schema.posted_values(request.POST) | {"grader.name": ""}
        try:
            config = parse_config(schema.nest(values)).grader
            errors = catalog.problems(config) | privileges.problems(RunConfig(grader=config), signed_in(request))
        except InvalidSettingsError as error:
            errors = error.problems
        if not shown and (problem := catalog.name_problem(name) or (catalog.find(name) and TAKEN)):
            errors["name"] = problem
        if not errors:
            saved = catalog.save(name, config, signed_in(request), taught_by)
            messages.success(request, f"{saved} is saved. Runs and re-grades can pick it.")
            if config.kind == "evidence" and (config.guidance or config.model):
                messages.warning(
                    request, "An evidence grader uses no model and no guidance. Choose the kind agentic for those."
                )
            return redirect(saved)
    versions = GraderVersion.objects.filter(name=name).select_related("owner") if shown else ()
    context = {"name": name, "shown": shown, "versions": versions, "taught_by": shown.taught_by if shown else taught_by}
    return render(request, "graders/edit.html", context | _settings(values, errors))


def _settings(values: Mapping[str, schema.Typed], errors: dict[str, str]) -> dict[str, object]:
    every = schema.settings(values, errors, catalog.options()).values()
    settings = [one for one in every if one.name.startswith("grader.") and one.key != "name"]
    folds = {
        "Weights": [one for one in settings if one.key.endswith("_weight")],
        "Budgets and sampling": [
            one for one in settings if not one.key.endswith("_weight") and one.name not in IN_PLAIN_VIEW
        ],
    }
    return {
        "errors": errors,
        "main_settings": [setting for setting in settings if setting.name in IN_PLAIN_VIEW],
        "folds": [schema.Topic(name, "", members, "") for name, members in folds.items()],
    }
