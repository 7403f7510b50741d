from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router, Schema
from pydantic import Field

from dashboard.accounts.gate import signed_in
from dashboard.ingest.streams import Receipt, look_up, store_stream

router = Router(tags=["streams"])

_LINES = {"requestBody": {"content": {"application/x-ndjson": {"schema": {"type": "string"}}}}}


class Place(Schema):
    offset: int = Field(0, ge=0, description="The byte of the stream at which the body starts.")
    client_id: str = Field("", description="With no body, only asks about your run with this id, and makes none.")


class StreamOut(Schema):
    offset: int = Field(description="How many bytes of the stream are stored. The next request starts there.")
    run: int | None = Field(description="The run's id. Null until the stream's first line is stored.")
    step: int | None = Field(description="The highest step of the run. Null while it has no point and no group.")


@router.post("streams/{stream}", response=StreamOut, openapi_extra=_LINES)
def add_lines(request: HttpRequest, stream: UUID, place: Query[Place]) -> Receipt:
    """Stores whole lines that `rankwise.init` spooled, each once. A stopped run gets 409, and a deleted one 410."""
    if place.client_id and not request.body:
        return look_up(place.client_id, signed_in(request))
    return store_stream(stream, place.offset, request.body, signed_in(request))
