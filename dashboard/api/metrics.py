from typing import Annotated, Literal

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Query, Router, Schema
from ninja.errors import HttpError
from pydantic import Field

from dashboard.accounts.gate import signed_in
from dashboard.ingest.points import feed_points
from dashboard.metrics import series
from dashboard.metrics.storage import read_stretch
from dashboard.pages.inputs import Posted
from dashboard.runs.models import Run
from trainer.records.lines import LAST_STEP, MAX_KEY_CHARS, MAX_KEYS

router = Router(tags=["metrics"])

Key = Annotated[str, Field(min_length=1, max_length=MAX_KEY_CHARS)]


class StepValues(Posted):
    step: int = Field(ge=0, le=LAST_STEP)
    values: dict[Key, float] = Field(description="Maps keys such as `reward/mean`, of up to 250 characters, to values.")


class NewMetrics(Posted):
    steps: list[StepValues]


class Stored(Schema):
    points: int


class SeriesQuery(Schema):
    key: list[str] = Field([], description="May repeat. Without it, every key.")
    points: int | None = Field(None, ge=1, description="Thins to at most twice this many points. Spikes stay.")
    start: int = Field(0, ge=0, le=LAST_STEP, description="The first step.")
    end: int = Field(LAST_STEP, ge=0, le=LAST_STEP, description="The last step.")


class Series(Schema):
    key: str
    steps: list[int]
    values: list[float | Literal["NaN", "Infinity", "-Infinity"]]
    times: list[float] = Field(description="In Unix seconds.")


class SeriesList(Schema):
    series: list[Series]


@router.post("runs/{int:run_id}/metrics", response=Stored)
def add_metrics(request: HttpRequest, run_id: int, new: NewMetrics) -> Stored:
    """Adds points to a run that was opened without a config. Only its owner or an admin may."""
    if len({key for entry in new.steps for key in entry.values}) > MAX_KEYS:
        raise HttpError(413, f"A request may name {MAX_KEYS:,} different keys. Send them in several.")
    feed_points(run_id, [(entry.step, entry.values) for entry in new.steps], signed_in(request))
    return Stored(points=sum(len(entry.values) for entry in new.steps))


@router.get("runs/{int:run_id}/series", response=SeriesList)
def get_series(request: HttpRequest, run_id: int, query: Query[SeriesQuery]) -> HttpResponse:
    """Returns a run's curves, without the points that a resume superseded or the keys that have no points."""
    curves = read_stretch(get_object_or_404(Run, pk=run_id), query.key, query.points, query.start, query.end)
    found = [series.to_json(key, points) for key, points in curves.items()]
    # Checking each point against the schema would take longer than reading it.
    return HttpResponse(series.dumps({"series": found}), content_type="application/json")
