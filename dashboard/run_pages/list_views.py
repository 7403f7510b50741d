"""The run list with each run's headline figures, and what can be done to the runs that are ticked in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from django.core.cache import cache
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from dashboard.accounts.gate import signed_in
from dashboard.caching import SECONDS
from dashboard.fields import storable
from dashboard.metrics import series, storage
from dashboard.metrics.series import POINT, Points
from dashboard.pages.inputs import id_of, page_of, parse, showing_refusal
from dashboard.runs import lifecycle
from dashboard.runs.lifecycle import RunChange
from dashboard.runs.models import Run, Status

RUNS_PER_PAGE = 50
REWARD, PASS_RATE = "reward/mean", "eval/pass_rate"
SPARKLINE_WIDTH, SPARKLINE_HEIGHT = 96, 20


def run_list(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        return _act(request)
    text, tag = (storable(request.GET.get(name, "")).strip() for name in ("q", "tag"))
    status = request.GET.get("status")
    runs = Run.objects.filter(job="train", archived=status == "archived").select_related("owner")
    if text:
        runs = runs.filter(
            Q(name__icontains=text)
            | Q(owner__username__icontains=text)
            | Q(config__model__name__icontains=text)
            | Q(tags__contains=[text])
        )
    if tag:
        runs = runs.filter(tags__contains=[tag])
    if status in Status.values:
        runs = runs.filter(status=status)
    page = page_of(request, runs, RUNS_PER_PAGE)
    context = {"page": page, "rows": summarize(list(page)), "statuses": [*Status.values, "archived"]}
    return render(request, "runs/list.html", context | {"filtered": bool(text or status or tag)})


def _act(request: HttpRequest) -> HttpResponse:
    ids = list(filter(None, map(id_of, request.POST.getlist("run"))))
    command, tag = request.POST.get("command"), request.POST.get("tag", "").strip()
    with showing_refusal(request):
        for run in Run.objects.filter(pk__in=ids):
            if command in ("archive", "restore"):
                lifecycle.edit(run, RunChange(archived=command == "archive"), signed_in(request))
            elif command == "stop":
                lifecycle.control(run, "stop", signed_in(request))  # One that has ended is left so.
            else:
                kept = [other for other in run.tags if other != tag]
                lifecycle.edit(
                    run, parse(RunChange, {"tags": [*kept, tag] if command == "tag" else kept}), signed_in(request)
                )
    return redirect(request.get_full_path())


@dataclass(frozen=True)
class Summary:
    sparkline: str  # The points of an SVG polyline.
    reward: float | None
    pass_rate: float | None
    points_gained: int | None  # Percentage points of pass rate since the first evaluation.


def summarize(runs: Sequence[Run]) -> list[tuple[Run, Summary]]:
    """Only the runs that have changed are read, all at once."""
    names = {run: f"summary:{run.uuid}:{run.cursor}" for run in runs}
    known = cache.get_many(names.values())
    if changed := [run for run in runs if names[run] not in known]:
        stored = storage.read_many(changed, [REWARD, PASS_RATE])
        cache.set_many(fresh := {names[run]: _compute(stored[run.pk]) for run in changed}, SECONDS)
        known |= fresh
    return [(run, known[names[run]]) for run in runs]


def _compute(stored: dict[str, Points]) -> Summary:
    rewards, rates = (stored.get(key, np.empty(0, POINT)) for key in (REWARD, PASS_RATE))
    gain = 100 * (float(rates["value"][-1]) - float(rates["value"][0])) if len(rates) > 1 else np.nan
    return Summary(
        sparkline=_sparkline(rewards[np.isfinite(rewards["value"])]),
        reward=float(rewards["value"][-1]) if len(rewards) else None,
        pass_rate=float(rates["value"][-1]) if len(rates) else None,
        points_gained=round(gain) if np.isfinite(gain) else None,
    )


def _sparkline(points: Points) -> str:
    if len(points) < 2:
        return ""
    points = series.thin(points, SPARKLINE_WIDTH // 4)
    steps, values = points["step"], points["value"]
    xs = np.interp(steps, (steps[0], steps[-1]), (1, SPARKLINE_WIDTH - 1))
    ys = np.interp(values, (values.min(), values.max()), (SPARKLINE_HEIGHT - 1, 1))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
