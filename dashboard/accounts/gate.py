"""Turns away everyone without a sign-in or a token, so that no view has to remember to."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, cast
from urllib.parse import urlsplit

from asgiref.typing import ASGIReceiveCallable, ASGISendCallable
from channels.db import database_sync_to_async
from channels.security.websocket import WebsocketDenier
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django_htmx.http import HttpResponseClientRefresh

from dashboard.accounts.access import bearer_of
from dashboard.accounts.models import User

API_PREFIX = "/api/"


def signed_in(request: HttpRequest) -> User:
    """The person behind a request that has passed the gate."""
    return cast(User, request.user)


def admins_only(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if not signed_in(request).is_superuser:
            return render(request, "403.html", status=403)
        return view(request, *args, **kwargs)

    return guarded


class SignInRequiredMiddleware(LoginRequiredMiddleware):
    """A token opens the API, and opens pages for reading only: it must not set a password or make more tokens."""

    def process_view(
        self,
        request: HttpRequest,
        view_func: Callable[..., HttpResponseBase],
        view_args: tuple[Any, ...],
        view_kwargs: dict[str, Any],
    ) -> HttpResponseBase | None:
        in_api = request.path.startswith(API_PREFIX)
        if (in_api or request.method == "GET") and (bearer := bearer_of(request.headers.get("Authorization", ""))):
            request.user = bearer
        refusal = super().process_view(request, view_func, view_args, view_kwargs)
        if refusal is None:
            return None
        if in_api:
            return _unauthorized()
        # htmx would follow the redirect unseen. A reload takes the whole page to the sign-in.
        return HttpResponseClientRefresh() if "HX-Request" in request.headers else refusal


class SocketGate:
    """Browsers send cookies with a socket that any site opens, so its origin must be this host and port."""

    def __init__(self, inner: Callable[..., Any]) -> None:
        self.inner = inner

    async def __call__(self, scope: Mapping[str, Any], receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        application = self.inner if await _admits(scope) else WebsocketDenier.as_asgi()
        await application(scope, receive, send)


async def _admits(scope: Mapping[str, Any]) -> bool:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    if "origin" in headers and urlsplit(headers["origin"]).netloc != headers.get("host"):
        return False
    return bool(
        scope["user"].is_authenticated or await database_sync_to_async(bearer_of)(headers.get("authorization", ""))
    )


def _unauthorized() -> HttpResponse:
    detail = "Send the header Authorization: Bearer TOKEN. To get a token, run: rankwise token"
    return JsonResponse({"detail": detail}, status=401, headers={"WWW-Authenticate": "Bearer"})
