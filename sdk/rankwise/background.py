"""An event loop in a thread of its own, for callers that have none or are inside another."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from rankwise.errors import RankwiseError

Result = TypeVar("Result")


class ClosedError(RankwiseError):
    def __init__(self) -> None:
        super().__init__("The Ranker is closed. Make a new one.")


class BackgroundLoop:
    """It belongs to the process that made it. `closing` is unwound in the loop, once all work is cancelled."""

    def __init__(self, closing: AsyncExitStack) -> None:
        self._closing, self._process = closing, os.getpid()
        self._loop = asyncio.new_event_loop()
        self._lock = threading.RLock()
        self._is_closed = False
        self._thread = threading.Thread(target=self._live, name="rankwise-ranker", daemon=True)
        self._thread.start()

    def run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        with self._lock:
            if self._is_closed:
                raise ClosedError
            future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        except CancelledError:
            raise ClosedError from None
        finally:
            future.cancel()  # After Ctrl-C, the work must not go on in the background.

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._loop.stop)
        if threading.current_thread() is not self._thread:  # The garbage collector may call this in any thread.
            self._thread.join()

    def _live(self) -> None:
        self._loop.run_forever()
        self._loop.run_until_complete(self._unwind())
        self._loop.close()

    async def _unwind(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._closing.aclose()
