"""What a run says of itself: the event log, the points of its curves, and why it found nothing to learn."""
