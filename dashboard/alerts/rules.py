"""When a run's curves deserve a look. Trends compare the mean of the latest steps with that of the first."""

from collections.abc import Iterator, Mapping

import numpy as np

from dashboard.metrics.series import Points
from dashboard.pages.formats import figure, percent

WINDOW = 5  # Steps.
ENTROPY_LEFT = 0.25
LENGTH_GROWTH = 2
LEAST_MIXED = 0.2
MOST_FALLBACKS = 0.2

GROUP_KEYS = ("groups/mixed", "groups/all_pass", "groups/all_fail", "groups/broken")
KEYS = ("policy/entropy", "length/tokens_mean", "grader/fallback_share", *GROUP_KEYS)


def not_finite(curves: Mapping[str, Points]) -> Iterator[tuple[str, str]]:
    for key, points in curves.items():
        if len(faults := points[~np.isfinite(points["value"])]):
            yield "not_finite", f"{key} is {faults['value'][0]} at step {faults['step'][0]}."


def trends(curves: Mapping[str, Points]) -> Iterator[tuple[str, str]]:
    """Each alert's kind and message."""
    values = {key: points["value"][np.isfinite(points["value"])] for key, points in curves.items()}
    latest = {key: float(series[-WINDOW:].mean()) for key, series in values.items() if len(series) >= WINDOW}
    first = {key: float(series[:WINDOW].mean()) for key, series in values.items() if len(series) >= 2 * WINDOW}

    if (key := "policy/entropy") in first and 0 <= latest[key] < ENTROPY_LEFT * first[key]:
        yield "entropy", f"Entropy has collapsed from {figure(first[key])} to {figure(latest[key])}."
    if (key := "length/tokens_mean") in first and latest[key] > LENGTH_GROWTH * first[key]:
        yield "length", f"Rollouts have grown from {figure(first[key])} to {figure(latest[key])} tokens."
    drawn = sum(latest.get(key, 0) for key in GROUP_KEYS)
    if 0 <= latest.get("groups/mixed", -1) < LEAST_MIXED * drawn:
        yield (
            "mixed",
            f"Only {percent(latest['groups/mixed'] / drawn)} of the groups of the last {WINDOW} steps were mixed.",
        )
    if (share := latest.get("grader/fallback_share", 0)) > MOST_FALLBACKS:
        yield "fallbacks", f"{percent(share)} of the verdicts of the last {WINDOW} steps were unusable."
