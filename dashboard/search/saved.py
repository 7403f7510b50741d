"""A saved search looks at each group once, keeps its matches, and gives them as a curve over the run's steps."""

from django.db import transaction
from django.db.models import Count, Max, Sum
from pydantic import Field

from dashboard.accounts.models import User
from dashboard.activity.log import record
from dashboard.alerts.models import Watch
from dashboard.caching import cached
from dashboard.pages.inputs import Posted
from dashboard.rollouts.models import Rollout
from dashboard.runs.models import Run
from dashboard.search.models import SavedSearch
from dashboard.search.queries import Search, Storable, time_limit
from rankwise.errors import InputError
from rankwise.records import Record

BATCH_GROUPS = 500


class SearchOptions(Posted):
    name: Storable = Field("", max_length=200)
    threshold: float | None = Field(None, gt=0, le=1, description="Alert when this share of a step's rollouts match.")


class SearchCurve(Record):
    """Over the rollouts sampled for training, dropped groups included. Only trained ones have an advantage."""

    steps: list[int]
    shares: list[float]
    advantages: list[float | None]
    times: list[float]
    matches: int
    trained_matches: int
    first_step: int | None
    mean_advantage: float | None
    complete: bool  # False while older groups are still being searched.


@transaction.atomic
def save(run: Run, search: Search, options: SearchOptions, owner: User) -> SavedSearch:
    """A curve spans all steps, so the search's own step is dropped."""
    if not search.q:
        raise InputError("Only a search for some text can be saved.")
    query = search.model_dump(mode="json", exclude_defaults=True, exclude={"step"})
    values = {"name": options.name.strip() or search.q[:200], "query": query, "threshold": options.threshold}
    saved = run.searches.filter(**values).first() or run.searches.create(**values, owner=owner)
    with time_limit():
        search.passages().filter(pk=0).exists()  # Compiles the pattern.
    catch_up(saved)
    if saved.fault:
        raise InputError(saved.fault)
    Watch.objects.filter(run=run).update(status="")  # So that its threshold is checked, though the run stands still.
    return saved


def delete(saved: SavedSearch, person: User) -> None:
    record(person, "deleted the saved search", f"{saved} of {saved.run}", saved.run_id)
    saved.delete()


@transaction.atomic
def catch_up(saved: SavedSearch) -> None:
    """Searches the next batch of groups, unless another process is doing so."""
    if not (row := SavedSearch.objects.select_for_update(skip_locked=True).filter(pk=saved.pk, fault="").first()):
        return
    unseen = row.run.group_set.filter(number__gt=row.searched_through).order_by("number")
    if numbers := list(unseen.values_list("number", flat=True)[:BATCH_GROUPS]):
        found = (
            Search(**row.query).rollouts().filter(group__run=row.run_id, group__number__range=(numbers[0], numbers[-1]))
        )
        try:
            with time_limit():
                row.matches.add(*found.values_list("pk", flat=True))
            row.searched_through = numbers[-1]
        except InputError as error:
            row.fault = str(error)
        row.save(update_fields=["searched_through", "fault"])
    saved.searched_through, saved.fault = row.searched_through, row.fault


def curve(saved: SavedSearch) -> SearchCurve:
    catch_up(saved)
    return cached(lambda: _curve(saved), saved.run.uuid, saved.run.cursor, saved.pk, saved.searched_through)


def _curve(saved: SavedSearch) -> SearchCurve:
    groups = saved.run.group_set.filter(superseded=False, number__lte=saved.searched_through)
    groups = (
        groups.filter(use="evaluation") if saved.query.get("use") == "evaluation" else groups.exclude(use="evaluation")
    )
    sampled = Rollout.objects.filter(group__in=groups).order_by("group__step").values("group__step")
    totals = list(sampled.annotate(count=Count("pk"), time=Max("group__time")))
    matched = sampled.filter(saved_searches=saved).annotate(
        count=Count("pk"), trained=Count("advantage"), sum=Sum("advantage")
    )
    by_step = {row["group__step"]: row for row in matched}
    hits = [by_step.get(row["group__step"]) for row in totals]
    trained = sum(row["trained"] for row in matched)
    return SearchCurve(
        steps=[row["group__step"] for row in totals],
        shares=[hit["count"] / row["count"] if hit else 0 for hit, row in zip(hits, totals, strict=True)],
        advantages=[round(hit["sum"] / hit["trained"], 9) if hit and hit["trained"] else None for hit in hits],
        times=[row["time"].timestamp() for row in totals],
        matches=sum(row["count"] for row in matched),
        trained_matches=trained,
        first_step=min(by_step, default=None),
        mean_advantage=round(sum(row["sum"] or 0 for row in matched) / trained, 9) if trained else None,
        complete=not saved.run.group_set.filter(number__gt=saved.searched_through).exists(),
    )
