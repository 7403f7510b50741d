"""The entries of `agent.harnesses` as rows of a form, in which a list of words is typed as it would be in a shell."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields

from django.http import QueryDict

from trainer.config import KNOWN_HARNESSES

SETTING = "agent.harnesses"
_FIELD = re.compile(rf"{re.escape(SETTING)}\.(\w+)\.(\w+)")
_LISTS = ("command", "packages", "settings")


@dataclass(frozen=True)
class HarnessRow:
    name: str = ""
    command: str = ""
    packages: str = ""
    settings: str = ""
    weight: str = ""
    held_out: bool = False

    def __str__(self) -> str:
        share = "held out" if self.held_out else self.weight and f"weight {self.weight}"
        remarks = filter(None, (share, self.command, self.settings, self.packages and f"with {self.packages}"))
        return f"{self.name} ({details})" if (details := "; ".join(remarks)) else self.name

    @property
    def entry(self) -> dict[str, object]:
        """As TOML holds it. What does not convert stays text, for the config to refuse."""
        entry = {key: value for key, value in asdict(self).items() if value}
        for key in entry.keys() & _LISTS:
            with suppress(ValueError):
                entry[key] = shlex.split(entry[key])
        with suppress(ValueError):
            entry["weight"] = weight if math.isfinite(weight := float(self.weight)) else self.weight
        return entry


@dataclass(frozen=True)
class Offer:
    """A row as the form shows it. A known agent has a summary, and is shown whether or not it is chosen."""

    row: HarnessRow
    is_chosen: bool = True
    summary: str = ""


def offers(rows: Sequence[HarnessRow]) -> list[Offer]:
    """The known agents, and then the commands."""
    known, commands = [], list(rows)
    for name, agent in KNOWN_HARNESSES.items():
        if chosen := next((row for row in commands if row.name == name and not row.command), None):
            commands.remove(chosen)
        known.append(Offer(chosen or HarnessRow(name), bool(chosen), agent.summary))
    return known + [Offer(row) for row in commands]


def rows_of(entries: object) -> list[HarnessRow]:
    """Of whatever TOML holds, valid or not."""
    return [_row(entry) for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def posted_rows(data: QueryDict) -> list[HarnessRow]:
    """Each field is named agent.harnesses.ROW.KEY. A known agent that is not ticked posts no name."""
    posted, keys = defaultdict[str, dict[str, str]](dict), {field.name for field in fields(HarnessRow)}
    for name in data:
        if (match := _FIELD.fullmatch(name)) and match[2] in keys:
            posted[match[1]][match[2]] = data.get(name, "").strip().replace("\r\n", "\n")
    named = (texts for texts in posted.values() if "name" in texts and any(texts.values()))
    return [HarnessRow(held_out=bool(texts.pop("held_out", "")), **texts) for texts in named]


def _row(entry: dict[str, object]) -> HarnessRow:
    given = {key.lower(): value for key, value in entry.items()}
    texts = {key: _text(given.get(key, "")) for key in ("name", *_LISTS)}
    weight = str(given.get("weight", "")).removesuffix(".0")
    return HarnessRow(weight=weight, held_out=given.get("held_out") is True, **texts)


def _text(value: object) -> str:
    return shlex.join(map(str, value)) if isinstance(value, list) else str(value)
