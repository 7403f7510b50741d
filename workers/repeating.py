"""Work that the server does in the background for as long as it runs."""

import logging
import threading
import time
from collections.abc import Callable

from django.db import connection

from dashboard.database import OUTAGES

PAUSE_SECONDS = 2

logger = logging.getLogger(__name__)


def repeat(what: str, work: Callable[[], object]) -> None:
    """Starts a thread that outlasts any failure. `what` opens the sentence that reports one."""

    def for_ever() -> None:
        while True:
            time.sleep(PAUSE_SECONDS)
            try:
                work()
            except OUTAGES:
                continue
            except Exception:
                logger.exception("%s failed, and will be tried again.", what)
            finally:
                connection.close()

    threading.Thread(target=for_ever, daemon=True).start()
