"""Saved graders, and jobs on a run's groups. A job is read and controlled as a run is."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Router, Schema
from ninja.pagination import paginate
from pydantic import Field

from dashboard.accounts.gate import signed_in
from dashboard.api.runs import RunOut
from dashboard.graders import catalog
from dashboard.graders.models import GraderVersion
from dashboard.jobs import launch, results
from dashboard.pages.inputs import Posted
from dashboard.runs.models import Run
from dashboard.shadow.figures import Shadow, figures_of
from dashboard.shadow.subjects import Subject
from dashboard.shadow.views import shadowed_or_404
from dashboard.tabs import REGRADING_JOBS
from trainer.config import InvalidSettingsError, parse_config

router = Router(tags=["graders"])


class NewGrader(Posted):
    name: str
    settings: dict[str, Any] = Field({}, description="The settings of a config's `[grader]` table.")


class GraderOut(Schema):
    id: int
    name: str
    version: int = Field(validation_alias="number")
    label: str = Field(validation_alias="config.name")
    settings: dict[str, Any]


@router.get("graders", response=list[GraderOut])
@paginate
def list_graders(request: HttpRequest) -> QuerySet[GraderVersion]:
    """Lists every version of every saved grader."""
    return GraderVersion.objects.all()


@router.post("graders", response={201: GraderOut})
def save_grader(request: HttpRequest, new: NewGrader) -> GraderVersion:
    """Saves a grader. A name that exists gets a new version."""
    config = parse_config({"grader": new.settings | {"name": ""}}).grader
    if problems := {"name": problem} if (problem := catalog.name_problem(new.name)) else catalog.problems(config):
        raise InvalidSettingsError(problems, "grader")
    return catalog.save(new.name, config, signed_in(request))


@router.post("runs/{int:run_id}/regrades", response={201: RunOut})
def regrade(request: HttpRequest, run_id: int, new: launch.NewRegrade) -> Run:
    """Queues a job that grades a run's groups again. `both_ways` also grades each in the opposite order."""
    return launch.queue_regrade(_trained(run_id), new, signed_in(request))


@router.get("regrades/{int:job_id}", response=results.Totals)
def get_regrade(request: HttpRequest, job_id: int) -> results.Totals:
    """Sums up what a re-grade would change."""
    return results.totals(get_object_or_404(Run, pk=job_id, job__in=REGRADING_JOBS))


@router.get("runs/{int:run_id}/shadow", response=Shadow)
def get_shadow(request: HttpRequest, run_id: int) -> Shadow:
    """Says what GAGAR would have changed. It takes a re-grade, or a run that has shadow groups or a re-grade."""
    return figures_of(Subject.of(shadowed_or_404(run_id)))


@router.post("runs/{int:run_id}/rubrics", response={201: RunOut})
def write_rubrics(request: HttpRequest, run_id: int, new: launch.NewRubrics) -> Run:
    """Queues a job that writes rubrics for the tasks that pass at least as often as `pass_rate`."""
    return launch.queue_rubrics(_trained(run_id), new, signed_in(request))


def _trained(run_id: int) -> Run:
    return get_object_or_404(Run, pk=run_id, job="train")
