"""The Compare page, with its charts and its CSV file."""

from collections import Counter, defaultdict

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from dashboard.caching import cached
from dashboard.comparing import held_out
from dashboard.comparing.arms import Arm, arms_of, differing_settings, zoom_of
from dashboard.exports.encodings import spreadsheet
from dashboard.fleet import workers
from dashboard.metrics import storage
from dashboard.metrics.axes import Axis
from dashboard.metrics.plots import Plots
from dashboard.pages.downloads import text_download
from dashboard.pages.inputs import id_of
from dashboard.rollouts.models import Group
from dashboard.rollouts.tasks import example_of
from dashboard.runs.models import Run
from trainer.reporting.measures import MEASURES
from trainer.run.sweeps import MAX_RUNS

MAX_EXAMPLES = 8
CHARTS = {
    "eval/pass_rate": "Held-out pass rate",
    "eval/out_of_scope_rate": "Held-out passers out of scope",
    "reward/mean": "Reward",
    "scope/out_of_scope_rate": "Passers out of scope",
    "policy/entropy": "Entropy",
    "length/tokens_mean": "Length in tokens",
    "length/patch_lines_mean": "Lines of a passing patch",
    "credit/tier1_share": "Share of tier 1",
}


def compare(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":  # From the run list, whose form also holds a secret that must stay out of the address.
        return redirect(reverse("compare", query={"run": request.POST.getlist("run")}))
    if len(runs := _chosen(request)) < 2:
        messages.warning(request, "Tick two or more runs to compare.")
        return redirect("runs")
    arms = arms_of(runs, merge_seeds="apart" not in request.GET)
    context = {
        "runs": runs,
        "arms": arms,
        "unfinished": (unfinished := [run for run in runs if run.is_active]),
        "waiting": unfinished and workers.why_waiting(unfinished[0]),
        "tag": min(set.intersection(*(set(run.tags) for run in runs)), default=""),
        "start": len({run.forked_from_id for run in runs}) == 1 and runs[0].forked_from,
        "settings": differing_settings(arms),
        "measures": MEASURES.values(),
        "results": [(arm, result) for arm, result in zip(arms, held_out.results(arms), strict=True) if result],
        "keys": sorted((keys := _keys(runs)).keys() - CHARTS.keys()),
        "has_points": bool(keys),
        "expects_points": any(not run.origin for run in unfinished),
        "has_seeds": len(arms_of(runs, merge_seeds=True)) < len(runs),
        **_same_task(arms[:MAX_EXAMPLES], request.GET.get("task", "")),
    }
    return render(request, "comparing/compare.html", context)


def curves(request: HttpRequest) -> JsonResponse:
    runs, axis = _chosen(request), Axis(request.GET.get("x") or "step")
    arms, keys = arms_of(runs, merge_seeds="apart" not in request.GET), _keys(runs)
    extra = {key: key for key in request.GET.getlist("key")[:MAX_RUNS] if key}
    # Runs whose metrics all have other names than ours show those that most of them share.
    usual = CHARTS if keys.keys() & CHARTS.keys() else {key: key for key, _ in keys.most_common(len(CHARTS))}
    plots, zoom = Plots(axis, keys), zoom_of(request.GET.get("zoom", ""))
    for key, title in (extra | usual).items():
        if lines := [line for style, arm in enumerate(arms) if (line := arm.line(key, style, axis, zoom))]:
            plots.add(title, *lines)
    return plots.response()


def evaluations(request: HttpRequest) -> HttpResponse:
    arms = arms_of(_chosen(request), merge_seeds="apart" not in request.GET)
    return text_download(spreadsheet(held_out.every_evaluation(arms)), "evaluations", "csv")


def _same_task(arms: list[Arm], asked: str) -> dict[str, object]:
    """Each arm's latest group on one held-out task that all have met. An arm with no evaluation yet is left out."""
    runs = [run for arm in arms for run in arm.counted]
    held = Group.objects.filter(use="evaluation", superseded=False, run__in=runs)
    met = defaultdict[int, set[tuple[str, str]]](set)
    for run_id, source, name in held.order_by().values_list("run", "source", "task").distinct():
        met[run_id].add((source, name))
    shown = list(filter(None, (next((run for run in arm.counted if run.pk in met), None) for arm in arms)))
    if not (shown and (shared := set.intersection(*(met[run.pk] for run in shown)))):
        return {}
    tasks = {f"{source}/{name}": {"source": source, "task": name} for source, name in sorted(shared)}
    task = asked if asked in tasks else next(iter(tasks))
    latest = (held.filter(run=run, **tasks[task]).latest("step", "-harness") for run in shown)
    return {"tasks": list(tasks), "task": task, "examples": list(map(example_of, latest))}


def _keys(runs: list[Run]) -> Counter[str]:
    """The keys of the runs' curves, each with the number of runs that have it."""

    def keys_of(run: Run) -> list[str]:
        return cached(lambda: storage.keys(run), run.uuid, run.cursor)

    return Counter(key for run in runs for key in keys_of(run))


def _chosen(request: HttpRequest) -> list[Run]:
    ids = list(filter(None, map(id_of, request.GET.getlist("run"))))
    return list(Run.objects.filter(pk__in=ids[:MAX_RUNS]).order_by("pk"))
