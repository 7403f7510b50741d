"""Holds every request to its route's rule, so that no view has to remember to."""

from typing import cast

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.urls import ResolverMatch
from django.utils.deprecation import MiddlewareMixin
from django_htmx.http import HttpResponseClientRefresh

from dashboard.accounts.access import bearer_of
from dashboard.accounts.models import User
from dashboard.accounts.rules import rule_for
from rankwise.errors import RankwiseError

API_PREFIX = "/api/"
BEARER = "rankwise.bearer"  # In request.META: the person, if a token named them.


class ForbiddenError(RankwiseError, PermissionDenied):
    """This person may not do this. Django answers it with 403.html."""


def signed_in(request: HttpRequest) -> User:
    """The person behind a request that has passed the gate."""
    return cast(User, request.user)


class Gate(MiddlewareMixin):
    """A token opens the API, and opens pages for reading only: it must not set a password or let others in."""

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponse | None:
        return refusal_of(request)


def refusal_of(request: HttpRequest) -> HttpResponse | None:
    """The answer that turns a request away, or None if it may pass. Its route must be resolved already."""
    rule = rule_for(cast(ResolverMatch, request.resolver_match).route)
    reads, in_api = request.method in ("GET", "HEAD"), request.path.startswith(API_PREFIX)
    if (needed := rule.read if reads else rule.write) is None:
        return None
    if (in_api or reads) and (bearer := bearer_of(request.headers.get("Authorization", ""))):
        request.user = request.META[BEARER] = bearer
    if not request.user.is_authenticated:
        return _ask_to_sign_in(request, in_api)
    if request.user.may(needed):
        return None
    reason = f"This needs the role {needed}, and yours is {request.user.role}."
    if in_api:
        return JsonResponse({"detail": reason}, status=403)
    return render(request, "403.html", {"exception": reason}, status=403)


def _ask_to_sign_in(request: HttpRequest, in_api: bool) -> HttpResponse:
    if in_api:
        detail = "Send the header Authorization: Bearer TOKEN. To get a token, run: rankwise token"
        return JsonResponse({"detail": detail}, status=401, headers={"WWW-Authenticate": "Bearer"})
    if "HX-Request" in request.headers:
        # htmx would follow the redirect unseen. A reload takes the whole page to the sign-in.
        return HttpResponseClientRefresh()
    return redirect_to_login(request.get_full_path())
