"""Tells web processes that a run has changed. They also look by themselves, so a notification may be lost."""

import asyncio
import logging
import threading
import time
from functools import cache, partial
from queue import SimpleQueue

from channels.layers import get_channel_layer
from django.db import transaction
from redis import RedisError

logger = logging.getLogger(__name__)

SEND_SECONDS = 1
GAP_SECONDS = 0.04  # A run's notifications within it become one.


def channel_group(run_id: int) -> str:
    return f"run.{run_id}"


def notify(run_id: int) -> None:
    """A thread sends the notification, so that no write waits for the broker."""
    transaction.on_commit(partial(_outbox().put, run_id))


@cache
def _outbox() -> SimpleQueue[int]:
    outbox = SimpleQueue[int]()
    threading.Thread(target=_keep_sending, args=[outbox], name="notifications", daemon=True).start()
    return outbox


def _keep_sending(outbox: SimpleQueue[int]) -> None:
    with asyncio.Runner() as loop:
        while True:
            for run_id in {outbox.get(), *(outbox.get() for _ in range(outbox.qsize()))}:
                loop.run(_send(run_id))
            time.sleep(GAP_SECONDS)


async def _send(run_id: int) -> None:
    try:
        async with asyncio.timeout(SEND_SECONDS):
            await get_channel_layer().group_send(channel_group(run_id), {"type": "changed"})
    except (RedisError, OSError) as error:
        logger.info("A notification for run %s was lost: %r", run_id, error)
