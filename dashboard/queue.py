"""Tells workers of queued jobs. The job is its row: workers also poll for queued rows, so a message may be lost."""

import logging
from functools import cache, partial
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, urlsplit, urlunsplit

from django.conf import settings
from django.db import transaction
from kombu.exceptions import OperationalError
from redis import Redis, RedisError

if TYPE_CHECKING:
    from celery import Celery

logger = logging.getLogger(__name__)


def broker_url() -> str:
    """REDIS_URL as Celery spells it."""
    url = urlsplit(settings.REDIS_URL)
    if url.scheme == "rediss" and "ssl_cert_reqs" not in parse_qs(url.query):  # Celery would trust any certificate.
        url = url._replace(query=f"{url.query}&ssl_cert_reqs=required".lstrip("&"))
    if url.scheme != "unix":
        return urlunsplit(url)
    database = parse_qs(url.query).get("db", ["0"])[0]
    return f"redis+socket://{url.netloc}{url.path}?virtual_host={database}"


def broker_fault(url: str) -> str:
    """Why the broker does not answer. Empty when it does."""
    try:
        with Redis.from_url(url, socket_connect_timeout=5, socket_timeout=5) as client:
            client.ping()
    except (RedisError, ValueError) as error:
        return str(error)
    return ""


def train(run_id: int) -> None:
    transaction.on_commit(partial(_send, "rankwise.train", run_id))


def check_tasks(task_set_id: int) -> None:
    transaction.on_commit(partial(_send, "rankwise.check_tasks", task_set_id))


def make_tasks(making_id: int) -> None:
    transaction.on_commit(partial(_send, "rankwise.make_tasks", making_id))


def import_uploads(run_id: int) -> None:
    transaction.on_commit(partial(_send, "rankwise.import_uploads", run_id))


def _send(task: str, row_id: int) -> None:
    sender = _sender(broker_url())
    try:
        with sender.connection_for_write() as connection:
            sender.send_task(task, args=[row_id], connection=connection, retry=False, ignore_result=True)
    except (OperationalError, RedisError, OSError) as error:
        logger.warning("The broker is unreachable, so %s(%s) waits for a worker's poll: %s", task, row_id, error)


@cache
def _sender(url: str) -> "Celery":
    from celery import Celery  # Slow to load, and most commands queue nothing.

    sender = Celery(broker=url, set_as_current=False)
    sender.conf.broker_transport_options = {"max_retries": 0, "socket_connect_timeout": 2, "socket_timeout": 2}
    return sender
