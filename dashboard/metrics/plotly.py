"""What it takes to load plotly.js under our Content-Security-Policy."""

import re
from functools import cache
from pathlib import Path

from django import template
from django.contrib.staticfiles import finders

register = template.Library()


@register.simple_tag
@cache
def map_style_id() -> str:
    """The bundle injects a stylesheet for maps, which the policy refuses, unless some element has this id already."""
    bundle = Path(str(finders.find("plotly/plotly.min.js"))).read_bytes()
    found = re.search(rb'document\.getElementById\("([0-9a-f]{64})"\)', bundle)
    return found[1].decode() if found else ""
