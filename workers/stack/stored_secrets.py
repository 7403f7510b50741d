"""Which stored secrets this machine cannot read, and both sides of getting the server's key to a worker."""

import logging
import time

from django.conf import settings

from dashboard.alerts.models import Webhook
from dashboard.encryption import keys
from dashboard.graders.models import Endpoint
from dashboard.tasksets.models import PrivateRepository
from workers.stack.layout import Layout

PATIENCE_SECONDS = 30

logger = logging.getLogger(__name__)


def unreadable_secrets() -> list[str]:
    """For each secret that cannot be read, a sentence that says where to enter it again."""
    holders: list[Endpoint | Webhook | PrivateRepository] = [
        *Endpoint.objects.all(),
        *Webhook.objects.all(),
        *PrivateRepository.objects.all(),
    ]
    return [holder.unreadable for holder in holders if holder.unreadable]


def name_key(layout: Layout) -> str:
    """Says which key opens the stored secrets, since the server's environment may hold another. "" without any."""
    has_secrets = Webhook.objects.exists() or Endpoint.objects.exclude(key="", secret_url="").exists()
    has_secrets = has_secrets or PrivateRepository.objects.exclude(token="").exists()
    if not has_secrets or unreadable_secrets():
        return ""
    is_generated = layout.secret("secret_key") == settings.LASTING_SECRET_KEY
    key = f"the key in {layout.root / 'secret_key'}" if is_generated else "this shell's RANKWISE_SECRET_KEY"
    return f"The stored secrets are encrypted under {key}. `rankwise up` must have the same secret key to read them."


def obtain_key() -> None:
    """A worker's first start waits for the server's answer, or the first run that it takes could fail without it."""
    keys.ask_for_key()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not keys.shared_key() and unreadable_secrets():
        if time.monotonic() > deadline:
            logger.warning("`rankwise up` is not running, so this worker cannot read stored secrets until it does.")
            return
        time.sleep(0.25)
