"""The WebSocket routes, behind the same gate as the pages."""

from channels.auth import AuthMiddlewareStack
from channels.routing import URLRouter
from channels.security.websocket import WebsocketDenier
from django.urls import path, re_path

from dashboard.accounts.gate import SocketGate
from dashboard.metrics.consumers import RunConsumer

routes = [
    path("ws/runs/<int:run_id>", RunConsumer.as_asgi()),
    re_path("", WebsocketDenier.as_asgi()),
]
sockets = AuthMiddlewareStack(SocketGate(URLRouter(routes)))
