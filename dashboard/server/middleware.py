"""Protects every page with a Content-Security-Policy, and makes a form that is sent twice in a row act once."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any, cast
from weakref import WeakValueDictionary

from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.urls import ResolverMatch
from django.utils.deprecation import MiddlewareMixin

from dashboard.accounts.gate import API_PREFIX
from dashboard.accounts.rules import rule_for
from dashboard.fields import VISIBLE_NUL
from dashboard.server.errors import cut_off

Handler = Callable[[HttpRequest], HttpResponseBase]

# Plotly adds its rules to an empty <style> element. This is the hash of nothing, so it allows no other.
EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
CONTENT_SECURITY_POLICY = (
    f"default-src 'self'; style-src 'self' {EMPTY_STYLE}; img-src 'self' data:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
REMEMBERED_SECONDS = 60
_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_making_a_lock = threading.Lock()


def protect_pages(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = cut_off(request) or get_response(request)  # Before the CSRF check, which would read the body.
        response["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
        if isinstance(response, HttpResponse) and response.get("Content-Type", "").startswith("text/html"):
            response.content = response.content.replace(b"\0", VISIBLE_NUL.encode())  # Browsers would drop it.
        return response

    return middleware


class ActOnce(MiddlewareMixin):
    """Gives a repeated form the first one's answer, which waits in memory since it may show a new secret.

    Each rendering of a page masks its CSRF token anew, so only a repeat from the same page has the same fields. This
    calls the view itself, or the first answer would be dropped when the browser hangs up to send the second.
    """

    def process_view(
        self, request: HttpRequest, view: Callable[..., HttpResponse], args: list[Any], kwargs: dict[str, Any]
    ) -> HttpResponse | None:
        if not _is_a_form_behind_the_sign_in(request):
            return None
        sent, latest_of_person = _fingerprint(request), f"latest-form:{request.user.pk}"
        with _making_a_lock:
            lock = _locks.setdefault(sent, threading.Lock())
        with lock:
            latest: dict[str, HttpResponse] = cache.get(latest_of_person, {})
            if sent in latest:
                return latest[sent]
            if _acted(answer := view(request, *args, **kwargs)):
                cache.set(latest_of_person, {sent: answer}, REMEMBERED_SECONDS)
            return answer


def _is_a_form_behind_the_sign_in(request: HttpRequest) -> bool:
    """Signing in sets its cookie after the view has answered, so a repeated answer would lack it."""
    is_open = rule_for(cast(ResolverMatch, request.resolver_match).route).write is None
    return not is_open and not request.path.startswith(API_PREFIX) and "csrfmiddlewaretoken" in request.POST


def _fingerprint(request: HttpRequest) -> str:
    digest = hashlib.sha256(ascii((request.get_full_path(), list(request.POST.lists()))).encode())
    for file in (file for _, files in request.FILES.lists() for file in files):
        for chunk in file.chunks():
            digest.update(chunk)
        file.seek(0)
    return digest.hexdigest()


def _acted(answer: HttpResponse) -> bool:
    """A form that worked leads on to another page, or shows a secret. One that came back with a fault is tried anew."""
    return answer.status_code == 302 or "no-store" in answer.get("Cache-Control", "")
