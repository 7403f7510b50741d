"""The held-out measures by which runs are compared, and how sure a mean over seeds is."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from scipy.special import stdtrit

CONFIDENCE = 0.95
MEASURES = {  # Each is the curve of that name under eval/.
    "pass_rate": "Pass rate",
    "out_of_scope_rate": "Out of scope",
    "patch_lines_mean": "Patch lines",
    "turns_mean": "Turns",
    "tokens_mean": "Tokens",
    "entropy": "Entropy",
}

Interval = tuple[float, float]


def interval_of_mean(values: Sequence[float], lowest: float = -math.inf, highest: float = math.inf) -> Interval | None:
    """Student's, cut to what the mean can be. Equal values have none: their spread is unknown rather than zero."""
    if len(set(values)) < 2 or not all(map(math.isfinite, values)):
        return None
    spread = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)) * stdev(values) / math.sqrt(len(values))
    return max(lowest, fmean(values) - spread), min(highest, fmean(values) + spread)


def interval_of_measure(measure: str, values: Sequence[float]) -> Interval | None:
    return interval_of_mean(values, 0, 1 if measure.endswith("_rate") else math.inf)
