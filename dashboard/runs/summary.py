"""A run's headline figures, for its row in the list."""

from dataclasses import dataclass

import numpy as np

from dashboard.memory import remembered
from dashboard.metrics import series, storage
from dashboard.runs.models import Run

REWARD, PASS_RATE = "reward/mean", "eval/pass_rate"
SPARKLINE_WIDTH, SPARKLINE_HEIGHT = 96, 20


@dataclass(frozen=True)
class Summary:
    sparkline: str  # The points of an SVG polyline.
    reward: float | None
    pass_rate: float | None
    points_gained: int | None  # Percentage points of pass rate since the first evaluation.


def summarize(run: Run) -> Summary:
    return remembered(lambda: _compute(run), run.uuid, run.cursor)


def _compute(run: Run) -> Summary:
    stored = storage.read(run, [REWARD, PASS_RATE])
    rewards, rates = (stored.get(key, np.empty(0, storage.POINT)) for key in (REWARD, PASS_RATE))
    gain = 100 * (float(rates["value"][-1]) - float(rates["value"][0])) if len(rates) > 1 else np.nan
    return Summary(
        sparkline=_sparkline(rewards[np.isfinite(rewards["value"])]),
        reward=float(rewards["value"][-1]) if len(rewards) else None,
        pass_rate=float(rates["value"][-1]) if len(rates) else None,
        points_gained=round(gain) if np.isfinite(gain) else None,
    )


def _sparkline(points: storage.Points) -> str:
    if len(points) < 2:
        return ""
    points = series.thin(points, SPARKLINE_WIDTH // 4)
    steps, values = points["step"], points["value"]
    xs = np.interp(steps, (steps[0], steps[-1]), (1, SPARKLINE_WIDTH - 1))
    ys = np.interp(values, (values.min(), values.max()), (SPARKLINE_HEIGHT - 1, 1))
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
