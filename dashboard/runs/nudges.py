"""Tells web processes that a run has changed. They also look by themselves, so a nudge may be lost."""

import asyncio
import logging
from functools import partial

from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer
from django.db import transaction
from redis import RedisError

logger = logging.getLogger(__name__)

SEND_SECONDS = 1


def channel_group(run_id: int) -> str:
    return f"run.{run_id}"


def nudge(run_id: int) -> None:
    transaction.on_commit(partial(async_to_sync(_send), run_id))


async def _send(run_id: int) -> None:
    try:
        async with asyncio.timeout(SEND_SECONDS):
            await get_channel_layer().group_send(channel_group(run_id), {"type": "nudge"})
    except (RedisError, OSError) as error:
        logger.info("A nudge for run %s was lost: %r", run_id, error)
