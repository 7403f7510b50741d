"""The list of jobs, and what each one found."""

from django.db.models import Count, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from dashboard.jobs.models import Regrade
from dashboard.jobs.results import figures_of, totals
from dashboard.pages.inputs import page_of
from dashboard.rollouts.models import Judgement
from dashboard.runs.models import Run
from dashboard.tabs import render_tab

ROWS_PER_PAGE = 100


def job_list(request: HttpRequest) -> HttpResponse:
    jobs = Run.objects.exclude(job="train").select_related("owner")
    return render(request, "jobs/list.html", {"page": page_of(request, jobs, ROWS_PER_PAGE)})


def results(request: HttpRequest, run_id: int) -> HttpResponse:
    job = get_object_or_404(Run.objects.exclude(job="train"), pk=run_id)
    if job.job == "evaluate":
        counts = job.group_set.filter(superseded=False).aggregate(
            tasks=Count("pk"), passed=Sum("passed"), scored=Sum("scored")
        )
        return render_tab(request, job, "jobs/evaluation.html", figures=figures_of(job), counts=counts)

    sources = Run.objects.filter(group__jobcase__job=job).distinct()
    if job.job == "rubrics":
        page = page_of(request, job.rubric_set.select_related("editor"), ROWS_PER_PAGE)
        return render_tab(request, job, "jobs/rubrics.html", sources=sources, page=page)

    large = [*Judgement.LARGE_FIELDS, *(f"group__{name}" for name in Judgement.LARGE_FIELDS)]
    regrades = job.regrade_set.select_related("group").defer(*large).order_by(*Regrade.ORDER)
    context = {"sources": sources, "page": page_of(request, regrades, ROWS_PER_PAGE)}
    if job.job == "teach":
        exams = list(job.exam_set.order_by("step", "-number").distinct("step"))
        trained = job.checkpoint_set.filter(kind="final").exists()
        return render_tab(request, job, "jobs/exams.html", exams=exams, trained=trained, **context)

    return render_tab(request, job, "jobs/regrade.html", totals=totals(job), **context)
