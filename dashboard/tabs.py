"""The tabs that each kind of run has, and the heading above them."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from dashboard.fleet import workers
from dashboard.runs import lifecycle
from dashboard.runs.models import Run

TABS = {
    "run": "Curves",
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
TRAINING_TABS = [name for name in TABS if name != "run_results"]
FED_TABS = [name for name in TRAINING_TABS if name not in ("run_checkpoints", "run_config")]
TEACHING_TABS = ["run", "run_results", "run_checkpoints", "run_config", "run_log"]
EVALUATION_TABS = ["run_results", "run_groups", "run_search", "run_export", "run_config", "run_log"]
GRADING_TABS = ["run_results", "run_config", "run_log"]


def render_tab(request: HttpRequest, run: Run, template: str, **context: object) -> HttpResponse:
    """One tab, under the heading that all of a run's tabs share."""
    names = {"train": TRAINING_TABS, "teach": TEACHING_TABS, "evaluate": EVALUATION_TABS}.get(run.job, GRADING_TABS)
    tabs = [(reverse(name, args=[run.pk]), TABS[name]) for name in (FED_TABS if run.is_fed else names)]
    heading = {
        "run": run,
        "tabs": tabs,
        "waiting": workers.why_waiting(run),
        "alerts": run.alerts.filter(dismissed=False),
        "explained": (),  # The kinds of alert that the tab shows itself.
    }
    if not run.pruned:
        newest = run.checkpoint_set.filter(kind="checkpoint").order_by("number").last()
        heading |= {"forkable": run.job == "train" and newest, "resumable": run.status in lifecycle.RESUMABLE}
    return render(request, template, heading | context)
