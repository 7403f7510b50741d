"""Small pieces of the messages that people read."""

import re


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def ending(text: str, limit: int) -> str:
    """At most `limit` characters. Where the text is cut, it starts at a line, or else with a mark and a whole word."""
    if len(text) <= limit:
        return text
    tail = text[-limit:]
    return tail.partition("\n")[2].strip("\n") or "…" + re.sub(r"^\S*\s+(?=\S)|^.", "", tail, count=1)
