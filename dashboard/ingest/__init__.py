"""The one way in for everything that a run reports."""

from dashboard.ingest.batches import ClosedRunError, DeletedRunError, StaleAttemptError, feed, store_events

__all__ = ["ClosedRunError", "DeletedRunError", "StaleAttemptError", "feed", "store_events"]
