"""Tags that keep a page small. They need a `group` in the context, and `part_views` serves what they leave out."""

from django import template
from django.template import Context, Engine
from django.urls import reverse
from django.utils.html import format_html_join
from django.utils.safestring import SafeString

from dashboard.rollouts import listings
from dashboard.rollouts.listings import INLINE_CHARS, Body
from rankwise.records import Share

register = template.Library()
register.filter("advantage_of_turn", Share.of_turn)

NOUNS = {
    "turns": "turn",
    "prompt": "message",
    "fork": "message",
    "diff": "diff line",
    "text": "line",
    "findings": "finding",
}
SIDE_LISTS = ("prompt", "findings")  # Each has a sixth as much room again.
MAX_UNFOLDED_CHARS = 1_000_000  # More would stall the page, so it opens as plain text.


@register.simple_tag(takes_context=True)
def listing(context: Context, body: Body, name: str, room: int) -> SafeString:
    """One of a body's lists. What is sent is measured as HTML, so no text can take it past `room` bytes."""
    room = left = room // 6 if name in SIDE_LISTS else room
    pieces, kind = [], listings.kind_of(name)
    for block in listings.cut(body.lists.get(name, ()), room):
        with context.push(body=body, one=body.member, block=block):
            html = _render(context, kind) if block.weight < left else ""
            left = left - len(html.encode()) if html else 0
            if left <= 0:
                place = [context["group"].pk, body.name, name, block.start, block.stop]
                address = reverse("group_part", args=place, query=context["request"].GET)
                html = _render(context, "unsent", address=address, name=name, noun=NOUNS.get(kind))
        pieces.append([html])
    return format_html_join("", "{}", pieces)


@register.inclusion_tag("partials/folded.html", takes_context=True)
def folded(context: Context, text: str, *place: object, summary: str = "") -> dict[str, object]:
    """`place` leads to the text, as `part_views.text` takes it."""
    if len(text) <= INLINE_CHARS:
        return {"text": text, "summary": summary}
    query = {"at": ".".join(map(str, place))} | ({"regrade": one.job_id} if (one := context.get("regrade")) else {})
    address = reverse("group_text", args=[context["group"].pk], query=query)
    return {"text": text, "summary": summary, "address": address, "unfolds": len(text) <= MAX_UNFOLDED_CHARS}


def _render(context: Context, block: str, **values: object) -> SafeString:
    with context.push(**values):
        return Engine.get_default().get_template(f"rollouts/blocks/{block}.html").render(context)
