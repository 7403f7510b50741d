from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Query, Router, Schema
from ninja.pagination import paginate
from pydantic import BaseModel, Field

from dashboard.accounts.gate import signed_in
from dashboard.api.groups import RolloutOut, rollout_out
from dashboard.review import blindness
from dashboard.review.models import Sight
from dashboard.rollouts.members import members
from dashboard.rollouts.models import Group
from dashboard.runs.models import Run
from dashboard.search import saved
from dashboard.search.models import SavedSearch
from dashboard.search.passages import Part
from dashboard.search.queries import Excerpt, Search, excerpts, time_limit

router = Router(tags=["search"])


class RolloutQuery(Search):
    part: list[Part] = []  # type: ignore[assignment]
    run: int | None = None
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**53)


class Hit(RolloutOut):
    group_id: int
    run_id: int
    step: int
    task: str
    excerpts: list[Excerpt]


class Hits(BaseModel):
    items: list[Hit]
    count: int


class NewSearch(Search, saved.SearchOptions):
    """A search, with a name to save it under."""


class SearchOut(Schema):
    id: int
    run_id: int
    name: str
    query: dict[str, object]
    threshold: float | None
    curve: saved.SearchCurve
    fault: str

    @staticmethod
    def resolve_curve(search: SavedSearch) -> saved.SearchCurve:
        return saved.curve(search)


@router.get("rollouts", response=Hits)
def search_rollouts(request: HttpRequest, query: Query[RolloutQuery]) -> Hits:
    """Searches the rollouts that are not superseded, newest first. A search that takes too long gets status 422."""
    found = query.rollouts().defer("record_json")
    found = found if query.run is None else found.filter(group__run=query.run)
    with time_limit():
        page, count = list(found[query.offset : query.offset + query.limit]), found.count()
        shown = excerpts(query, page)
    groups = Group.objects.filter(pk__in={row.group_id for row in page}).prefetch_related("rollouts")
    known = {member.id: (group, member) for group in groups for member in members(group)}
    items = [
        Hit(
            **dict(rollout_out(member)),
            group_id=group.pk,
            run_id=group.run_id,
            step=group.step,
            task=group.task,
            excerpts=shown[member.id],
        )
        for group, member in (known[row.pk] for row in page)
    ]
    blindness.mark_verdicts_shown(signed_in(request), [hit.group_id for hit in items if hit.passed], Sight.UNKNOWN)
    return Hits(items=items, count=count)


@router.get("runs/{int:run_id}/searches", response=list[SearchOut])
@paginate
def list_searches(request: HttpRequest, run_id: int) -> QuerySet[SavedSearch]:
    """Lists a run's saved searches, each with its curve."""
    return get_object_or_404(Run, pk=run_id).searches.all()


@router.post("runs/{int:run_id}/searches", response={201: SearchOut})
def save_search(request: HttpRequest, run_id: int, new: NewSearch) -> SavedSearch:
    """Saves a search as a curve of the run."""
    search = Search(**new.model_dump(include=set(Search.model_fields)))
    return saved.save(get_object_or_404(Run, pk=run_id), search, new, signed_in(request))


@router.get("searches/{int:search_id}", response=SearchOut)
def get_search(request: HttpRequest, search_id: int) -> SavedSearch:
    """Returns a saved search with its curve."""
    return get_object_or_404(SavedSearch, pk=search_id)


@router.delete("searches/{int:search_id}", response={204: None})
def delete_search(request: HttpRequest, search_id: int) -> None:
    """Deletes a saved search."""
    saved.delete(get_object_or_404(SavedSearch, pk=search_id), signed_in(request))
