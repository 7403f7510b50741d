"""Charts that a view computes, as the JSON that plots.js draws."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from pathlib import Path

from django import template
from django.contrib.staticfiles import finders
from django.http import JsonResponse

from dashboard.metrics.axes import Axis
from dashboard.metrics.series import json_number

COLORS = ("accent", "good", "warn", "bad", "keyword", "string", "name", "muted")
DASHES = ("solid", "dash", "dot", "dashdot")
register = template.Library()


@dataclass(frozen=True)
class Line:
    """A value of None is no point."""

    label: str
    steps: Sequence[int]
    values: Sequence[float | None]
    times: Sequence[float]
    link: str = ""  # A click on a point opens this, with its step appended.
    places: Sequence[float] | None = None  # On the axis of its `Plots`. Without them, it lies by step or by time.
    band: tuple[Sequence[float], Sequence[float]] | None = None
    style: int = 0  # Lines of one style look the same in every chart.


class Plots:
    def __init__(self, axis: Axis | None = None, metrics: Collection[str] = ()) -> None:
        """With an `axis`, every line has its places on it. The page offers the `metrics` as other axes."""
        self._view = {"x": axis.name, "metrics": sorted(metrics)} if axis else {}
        self._panels: list[dict[str, object]] = []
        self._series: list[dict[str, object]] = []

    def add(self, title: str, *lines: Line, from_zero: bool = False) -> None:
        drawn = [
            {
                "key": self._store(line, line.values),
                "band": line.band and [self._store(line, edge) for edge in line.band],
                "label": line.label,
                "link": line.link,
                "color": COLORS[line.style % len(COLORS)],
                "dash": DASHES[(line.style + line.style // len(COLORS)) % len(DASHES)],
            }
            for line in lines
        ]
        self._panels.append({"title": title, "fromZero": from_zero, "lines": drawn})

    def response(self) -> JsonResponse:
        series = [one for one in self._series if one["steps"] or "xs" in one]  # A chart says why it has no places.
        return JsonResponse({"panels": self._panels, "series": series} | self._view)

    def _store(self, line: Line, values: Sequence[float | None]) -> str:
        key = str(len(self._series))
        columns = {"steps": line.steps, "values": list(map(json_number, values)), "times": line.times}
        columns |= {} if line.places is None else {"xs": line.places}
        kept = [value is not None for value in values]
        self._series.append({"key": key} | {name: list(compress(column, kept)) for name, column in columns.items()})
        return key


@register.simple_tag
@cache
def map_style_id() -> str:
    """plotly.js injects a stylesheet for maps, which our security policy refuses, unless an element has this id."""
    bundle = Path(str(finders.find("plotly/plotly.min.js"))).read_bytes()
    found = re.search(rb'document\.getElementById\("([0-9a-f]{64})"\)', bundle)
    return found[1].decode() if found else ""
