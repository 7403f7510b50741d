"""The web process: Django for HTTP, Channels for the sockets that carry curves."""

import os
import warnings

from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
# Django reads WhiteNoise's files whole under ASGI and warns each time. They are small enough.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
pages = get_asgi_application()

from dashboard.sockets import sockets  # noqa: E402  It imports models, which need Django set up.

application = ProtocolTypeRouter({"http": pages, "websocket": sockets})
