"""How large a request's body may be. It is settled from the route and the sender, before the body is stored."""

import asyncio
import io
from contextlib import suppress
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.core.handlers.asgi import ASGIRequest
from django.db import connection
from django.urls import Resolver404, resolve

from dashboard.accounts.access import bearer_of
from dashboard.accounts.gate import API_PREFIX
from dashboard.accounts.models import User
from dashboard.accounts.rules import rule_for
from dashboard.database import OUTAGES
from dashboard.imports.runs import MAX_UPLOAD_GIB
from dashboard.server.errors import EXCEEDED, Limit
from dashboard.tasksets.uploads import MAX_GIBIBYTES

MIB = 2**20
USUAL = Limit(MIB)
_DATA = Limit(settings.DATA_UPLOAD_MAX_MEMORY_SIZE, "Send it in several requests.")
_ROLLOUTS = Limit(MAX_UPLOAD_GIB * 2**30, "Zip the files, or use `rankwise import_run`.", spare=MIB)
_TASKS = Limit(MAX_GIBIBYTES * 2**30, "Split it into several sets.", spare=MIB)

# For those who may post there.
LARGER = {
    "runs/import": _ROLLOUTS,
    "task-sets": _TASKS,
    "api/v1/imports": _ROLLOUTS,
    "api/v1/task-sets": _TASKS,
    "api/v1/runs/<int:run_id>/metrics": _DATA,
    "api/v1/runs/<int:run_id>/groups": _DATA,
    "api/v1/streams/<stream>": _DATA,
}


class BoundedBody:
    """Stands in for ASGI's `receive`. At the limit it ends the body, and marks the request to be refused."""

    def __init__(self, scope: dict[str, Any], receive: Any) -> None:
        self._scope, self._receive, self._size = scope, receive, 0
        self._declared = int(dict(scope["headers"]).get(b"content-length", 0))
        self._limit: Limit | None = None

    async def __call__(self) -> Any:
        if EXCEEDED in self._scope:  # Django now listens for a disconnect. The server drops the rest of the body.
            await asyncio.Event().wait()
        if await self._allows(self._declared):
            message = await self._receive()
            self._size += len(message.get("body", b""))
            if await self._allows(self._size):
                if self._size and not self._declared and not message.get("more_body"):
                    # Django reads no form without a length, and a chunked one has none.
                    self._scope["headers"] = [*self._scope["headers"], (b"content-length", b"%d" % self._size)]
                return message
        self._scope[EXCEEDED] = self._limit
        return {"type": "http.request"}

    async def _allows(self, size: int) -> bool:
        if size <= USUAL.size:
            return True
        self._limit = self._limit or await sync_to_async(_limit_of)(self._scope)
        return size <= self._limit.size + self._limit.spare


def _limit_of(scope: dict[str, Any]) -> Limit:
    with suppress(Resolver404, UnicodeDecodeError, *OUTAGES):  # The gate meets the same fault, and reports it.
        request = ASGIRequest(scope, io.BytesIO())
        route = resolve(request.path_info).route
        if request.method == "POST" and route in LARGER and _may_post(request, route):
            return LARGER[route]
    return USUAL


def _may_post(request: ASGIRequest, route: str) -> bool:
    request.session = SessionStore(request.COOKIES.get(settings.SESSION_COOKIE_NAME))
    try:
        bearer = request.path.startswith(API_PREFIX) and bearer_of(request.headers.get("Authorization", ""))
        sender, needed = bearer or get_user(request), rule_for(route).write
        return isinstance(sender, User) and needed is not None and sender.may(needed)
    finally:
        connection.close()  # It goes back to the pool, since an upload may take hours.
