"""The socket /ws/runs/ID?cursor=N&lazy=1, which sends a browser a run's new points.

Each run is read once for all of this process's sockets. A notification only makes the next read come sooner, so a
lost one, an expired channel group or a dead broker costs a moment's delay.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from urllib.parse import parse_qs

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.layers import get_channel_layer
from django.db import Error as DatabaseError
from redis import RedisError

from dashboard.metrics import series, storage
from dashboard.runs.models import Run
from dashboard.runs.notifications import channel_group

SNAPSHOT_BUCKETS = 2000
logger = logging.getLogger(__name__)
POLL_SECONDS = 2.0
REJOIN_SECONDS = 60.0
_feeds: dict[int, "Feed"] = {}


@dataclass(frozen=True)
class Update:
    after: int
    cursor: int
    state: tuple[str, str]  # The run's status and halt, which change without an event.
    text: str
    reset: bool


def read_update(run_id: int, after: int, lazy: bool = False) -> Update:
    """Every point after the cursor. A browser that holds nothing, or holds superseded points, starts afresh.

    A lazy one is then told only the keys, and fetches the curves that it shows.
    """
    run = Run.objects.get(pk=run_id)
    undone = run.rewinds.filter(kept_through__lt=after, number__gt=after)
    reset = not 0 < after <= run.cursor or undone.exists()
    if reset and lazy:
        points = {}
    elif reset:
        points = {key: series.thin(whole, SNAPSHOT_BUCKETS) for key, whole in storage.read(run).items()}
    else:
        points = storage.read(run, after=after) if after < run.cursor else {}
    message = {
        "cursor": run.cursor,
        "reset": reset,
        "status": run.status,
        "series": [series.to_json(key, part) for key, part in points.items()],
    } | ({"keys": storage.keys(run)} if reset else {})
    return Update(after, run.cursor, (run.status, run.halt), series.dumps(message).decode(), reset)


_read = database_sync_to_async(read_update, thread_sensitive=False)


async def follow(run_id: int, cursor: int, lazy: bool) -> AsyncGenerator[str]:
    """Messages for one socket. One that is not where the shared update starts gets a read of its own."""
    sent = await _read(run_id, cursor, lazy)
    yield sent.text
    if run_id not in _feeds:
        _feeds[run_id] = Feed(run_id, replace(sent, after=-1))
    feed = _feeds[run_id]
    wake = asyncio.Event()
    feed.followers.add(wake)
    try:
        while True:
            shared = feed.latest
            if shared.cursor > sent.cursor or shared.state != sent.state:
                fits = shared.after == sent.cursor and (lazy or not shared.reset)
                sent = shared if fits else await _read(run_id, sent.cursor, lazy)
                yield sent.text
            await wake.wait()
            wake.clear()
    finally:
        feed.followers.remove(wake)
        if not feed.followers:
            _feeds.pop(run_id).close()


class Feed:
    def __init__(self, run_id: int, latest: Update) -> None:
        self.run_id = run_id
        self.latest = latest
        self.followers: set[asyncio.Event] = set()
        self._notified = asyncio.Event()
        self._tasks = [asyncio.create_task(self._keep_reading()), asyncio.create_task(self._keep_listening())]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _keep_reading(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._notified.wait()
            self._notified.clear()
            try:
                self.latest = await _read(self.run_id, self.latest.cursor, lazy=True)
            except Run.DoesNotExist:
                self.latest = replace(self.latest, after=-1, state=("deleted", ""))  # So each socket finds that out.
            except DatabaseError as error:
                logger.warning("Live curves of run %s wait for the database: %s", self.run_id, error)
            for wake in self.followers:
                wake.set()

    async def _keep_listening(self) -> None:
        layer, group = get_channel_layer(), channel_group(self.run_id)
        channel = await layer.new_channel()
        try:
            while True:
                try:
                    async with asyncio.timeout(REJOIN_SECONDS):
                        await layer.group_add(group, channel)
                        while True:
                            await layer.receive(channel)
                            self._notified.set()
                except TimeoutError:
                    continue  # Joining again keeps the membership from expiring.
                except (RedisError, OSError):
                    await asyncio.sleep(POLL_SECONDS)
        finally:
            with suppress(RedisError, OSError):
                await layer.group_discard(group, channel)


class RunConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
    channel_layer_alias = "unused"  # The run's feed listens to the layer, so a socket outlives the broker.
    sender: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        run_id = self.scope["url_route"]["kwargs"]["run_id"]
        query = parse_qs(self.scope["query_string"])
        cursor = query.get(b"cursor", [b"0"])[0]
        if cursor.isdigit() and await database_sync_to_async(Run.objects.filter(pk=run_id).exists)():
            await self.accept()
            self.sender = asyncio.create_task(self._send_updates(run_id, int(cursor), b"lazy" in query))
        else:
            await self.close()

    async def disconnect(self, code: int) -> None:
        if self.sender:
            self.sender.cancel()
            await asyncio.wait([self.sender])

    async def _send_updates(self, run_id: int, cursor: int, lazy: bool) -> None:
        try:
            async with aclosing(follow(run_id, cursor, lazy)) as messages:
                async for message in messages:
                    await self.send(message)
        except OSError:
            return  # The browser has gone.
        except Run.DoesNotExist:
            await self.close()
        except Exception:
            # A silent socket would look live. A closed one makes the browser come back with its cursor.
            logger.exception("Live curves of run %s failed.", run_id)
            await self.close()
