"""Jobs outlast a database outage: what can wait is skipped, and what must be stored is tried again."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import connection

from dashboard.database import OUTAGES

RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


@contextmanager
def tolerating_outage() -> Iterator[None]:
    try:
        yield
    except OUTAGES as error:
        logger.warning("The database does not answer: %s", str(error).strip())
        connection.close()


def retry_through_outage(action: Callable[[], object], stopping: threading.Event) -> bool:
    """Tries until the database answers. False if the worker has to stop first."""
    while True:
        with tolerating_outage():
            action()
            return True
        if stopping.wait(RETRY_SECONDS):
            return False
