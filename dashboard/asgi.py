"""The web process: Django for HTTP, Channels for the sockets that carry curves."""

import gc
import os
import warnings
from typing import Any

import django
from asgiref.sync import sync_to_async
from channels.routing import ProtocolTypeRouter
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.urls import get_resolver

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
# Django reads WhiteNoise's files whole under ASGI and warns each time. They are small enough.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
django.setup(set_prefix=False)

from dashboard.server.body_limits import BoundedBody  # noqa: E402  These import models, which need Django set up.
from dashboard.urls import sockets  # noqa: E402


class Pages(ASGIHandler):
    """Every view is synchronous, so a request moves to its thread once, and not once for each middleware."""

    def __init__(self) -> None:
        self.load_middleware(is_async=False)

    async def handle(self, scope: Any, receive: Any, send: Any) -> None:
        await super().handle(scope, BoundedBody(scope, receive), send)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self.get_response)(request)


get_resolver().check()  # Imports every view now, so that no request waits for that.
gc.freeze()  # Or each full collection would walk through all that is imported.
application = ProtocolTypeRouter({"http": Pages(), "websocket": sockets})
