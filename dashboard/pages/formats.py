"""Template filters for numbers, times and names."""

import re
from collections.abc import Mapping
from datetime import datetime

from django import template
from django.utils import timezone

register = template.Library()

MISSING = "–"


@register.filter
def figure(value: float | None) -> str:
    """Three significant digits, with a true minus sign."""
    if value is None:
        return MISSING
    if abs(value) < 1e-12:  # What rounding leaves of a sum that is zero.
        return "0"
    value = float(f"{value:.9g}")  # Or two sums that are equal but for rounding could be shown a digit apart.
    text = f"{value:,.0f}" if 999.5 <= abs(value) < 1e6 else f"{value:#.3g}".rstrip(".")
    return "−" + text[1:] if text.startswith("-") else text


@register.filter
def percent(share: float | None) -> str:
    return MISSING if share is None else f"{figure(100 * share)}%"


@register.filter
def count(number: int) -> str:
    return f"{number:,}"


@register.filter
def billions(number: int) -> str:
    return f"{figure(number / 1e9)}B" if number >= 1e9 else f"{figure(number / 1e6)}M"


@register.filter
def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 55:
        return f"{max(5, 5 * round(seconds / 5))} s"
    if minutes < 60:
        return f"{minutes} min"
    if minutes < 48 * 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{round(minutes / (24 * 60))} days"


@register.filter
def ago(moment: datetime) -> str:
    seconds = (timezone.now() - moment).total_seconds()
    if seconds < 60:
        return "just now"
    return f"{seconds // 3600:.0f} h ago" if 3600 <= seconds < 48 * 3600 else f"{duration(seconds)} ago"


@register.filter
def words(identifier: str) -> str:
    return identifier.replace("_", " ")


@register.filter
def last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


@register.filter
def test_name(test: str) -> str:
    """Without the file that pytest puts before it."""
    return test.partition("::")[2] or test


@register.filter
def code_spans(text: str) -> list[tuple[str, bool]]:
    """The pieces of a line, each with whether it stood between backticks."""
    return [(piece, bool(index % 2)) for index, piece in enumerate(re.split("`([^`\n]+)`", text))]


@register.filter
def code_blocks(text: str) -> list[tuple[str, bool]]:
    """The pieces of a text, each with whether it stood between fences. Any beyond the first few stay as they are."""
    pieces = re.split(r"(?ms)^```\w*\n((?:(?!^```).)*)^```$", text, maxsplit=20)
    return [(piece.strip("\n"), bool(index % 2)) for index, piece in enumerate(pieces) if piece.strip()]


@register.filter
def without_fences(text: str) -> str:
    """For the start of a statement that is shown as one line."""
    return re.sub(r"(?m)^`{3,}\w*$\n?", "", text)


@register.filter
def pairs(mapping: Mapping[str, object]) -> list[tuple[str, object]]:
    """For keys that a model chose: in a template, `mapping.items` would find a key named "items" first."""
    return list(mapping.items())


@register.filter
def entry(mapping: Mapping[str, object], key: str) -> object:
    return mapping.get(key)


@register.filter
def letter(number: int) -> str:
    """For blind review: from the end of the alphabet, so that nobody takes it for a rollout's own letter."""
    rounds, place = divmod(number - 1, 26)
    return chr(ord("Z") - place) * (rounds + 1)
