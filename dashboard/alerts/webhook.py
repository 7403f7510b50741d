"""Posts alerts in the form that Slack's incoming webhooks take."""

import html
from datetime import timedelta

import httpx
from django.db import transaction
from django.utils import timezone

from dashboard.accounts.models import User
from dashboard.activity.log import record
from dashboard.alerts.models import Alert, Webhook
from dashboard.encryption.fields import Unreadable
from rankwise.endpoints import is_http_url
from rankwise.errors import InputError

SECONDS = 5
MAX_TRIES = 6
MAX_CHARS = 2500
MAX_URL_CHARS = 2000


@transaction.atomic
def configure(url: str, site: str, admin: User) -> None:
    """An empty address turns it off."""
    if url and not is_http_url(url):
        raise InputError("A webhook needs a whole address, starting with https:// or http://.")
    if len(url) > MAX_URL_CHARS:
        raise InputError(f"A webhook's address has at most {MAX_URL_CHARS:,} characters.")
    Webhook.objects.all().delete()
    record(admin, "set" if url else "removed", "the webhook")
    if url:
        Webhook.objects.create(url=url, site=site.rstrip("/"))


def post(webhook: Webhook, text: str, path: str = "/") -> str:
    """Returns the fault, or "". The text is escaped, so that it can mention nobody and link nowhere."""
    body = {"text": f"{html.escape(text[:MAX_CHARS], quote=False)}\n{webhook.site}{path}", "mrkdwn": False}
    fault = "A worker could not read the address." if isinstance(webhook.url, Unreadable) else _send(webhook.url, body)
    Webhook.objects.filter(pk=webhook.pk).update(fault=fault)
    return fault


def _send(url: str, body: object) -> str:
    try:
        response = httpx.post(url, json=body, timeout=SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return f"The webhook could not be reached ({type(error).__name__})."
    return "" if response.is_success else f"The webhook answered {response.status_code}."


def send_due_alerts() -> None:
    """A failed delivery is tried again after 1, 2, 4, 8 and 16 minutes."""
    webhook = Webhook.objects.first()
    for alert in Alert.objects.filter(send_at__lte=timezone.now()).select_related("run").order_by("pk"):
        row = Alert.objects.filter(pk=alert.pk)
        again = timezone.now() + timedelta(minutes=2**alert.tries) if alert.tries + 1 < MAX_TRIES else None
        if not row.filter(tries=alert.tries).update(tries=alert.tries + 1, send_at=again):
            continue  # Another worker has taken it.
        if not webhook or not post(webhook, f"{alert.run.name}: {alert.message}", alert.run.get_absolute_url()):
            row.update(send_at=None)
