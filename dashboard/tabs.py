"""The tabs that each kind of run has, and the heading above them."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from dashboard.fleet import workers
from dashboard.rollouts.models import WITHOUT_GAGAR
from dashboard.runs import lifecycle
from dashboard.runs.models import Run

TABS = {
    "run": "Curves",
    "run_shadow": "Shadow",
    "run_groups": "Groups",
    "run_tasks": "Tasks",
    "run_search": "Search",
    "run_review": "Review",
    "run_grader": "Grader",
    "run_results": "Results",
    "run_checkpoints": "Checkpoints",
    "run_export": "Export",
    "run_config": "Config",
    "run_log": "Log",
}
TRAINING_TABS = [name for name in TABS if name not in ("run_results", "run_shadow")]
FED_TABS = [name for name in TABS if name not in ("run_results", "run_checkpoints")]
TEACHING_TABS = ["run", "run_results", "run_checkpoints", "run_config", "run_log"]
EVALUATION_TABS = ["run_results", "run_groups", "run_search", "run_export", "run_config", "run_log"]
GRADING_TABS = ["run_results", "run_config", "run_log"]
REGRADING_TABS = ["run_results", "run_shadow", "run_config", "run_log"]
REGRADING_JOBS = ("regrade", "order_check")


def render_tab(request: HttpRequest, run: Run, template: str, **context: object) -> HttpResponse:
    """One tab, under the heading that all of a run's tabs share."""
    names = _names(run)
    heading = {
        "run": run,
        "tabs": [(reverse(name, args=[run.pk]), TABS[name]) for name in names],
        "has_shadow_tab": "run_shadow" in names,
        "waiting": workers.why_waiting(run),
        "alerts": run.alerts.filter(dismissed=False),
        "explained": (),  # The kinds of alert that the tab shows itself.
    }
    if not run.pruned:
        newest = run.checkpoint_set.filter(kind="checkpoint").order_by("number").last()
        heading |= {"forkable": run.job == "train" and newest, "resumable": run.status in lifecycle.RESUMABLE}
    return render(request, template, heading | context)


def _names(run: Run) -> list[str]:
    if run.is_fed:
        shown = {"run_shadow": run.group_set.filter(WITHOUT_GAGAR).exists(), "run_config": run.trainer_config_json}
        return [name for name in FED_TABS if shown.get(name, True)]
    if run.job in REGRADING_JOBS:
        return REGRADING_TABS
    return {"train": TRAINING_TABS, "teach": TEACHING_TABS, "evaluate": EVALUATION_TABS}.get(run.job, GRADING_TABS)
