"""Adds annotations and labels. What an annotation points at must exist."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from dashboard.accounts.models import User
from dashboard.fields import storable
from dashboard.pages.inputs import Posted
from dashboard.review.models import Annotation, Label
from dashboard.rollouts.models import Group, Rollout
from rankwise.diffs import shown_lines
from rankwise.errors import InputError
from rankwise.records import Text

MAX_COMMENT_CHARS = 20_000


class NewAnnotation(Posted):
    """An annotation on the group, or on a rollout, or on one of its turns or the lines of its diff."""

    text: Text = ""
    label: Text = ""
    rollout_id: int | None = None
    turn: int | None = Field(None, description="Counted from 1.")
    path: Text = ""
    line: int | None = None
    side: Literal["old", "new"] = Field("new", description="Use `old` for a removed line.")


class NewLabel(Posted):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]
    description: Annotated[str, StringConstraints(strip_whitespace=True, max_length=300)] = ""


def annotate(group: Group, new: NewAnnotation, author: User) -> Annotation:
    """Giving the same label to the same place again adds nothing."""
    text = new.text.replace("\r\n", "\n").strip()
    if not text and not new.label:
        raise InputError("Write a comment, or choose a label.")
    if len(text) > MAX_COMMENT_CHARS:
        raise InputError(f"A comment may have {MAX_COMMENT_CHARS} characters, and this has {len(text)}.")
    values = new.model_dump(include={"turn", "path", "line", "side"})
    values |= {"rollout": _target(group, new), "label": _label(new.label), "text": text, "author": author}
    return (None if text else group.annotations.filter(**values).first()) or group.annotations.create(**values)


def add_label(new: NewLabel) -> Label:
    """A name that exists, in any case, gets the new description, and comes out of retirement."""
    values = {"name": new.name, "description": new.description, "retired": False}
    return Label.objects.update_or_create(name__iexact=storable(new.name), defaults=values)[0]


def _label(name: str) -> Label | None:
    offered = Label.objects.filter(retired=False)
    if name and not (label := offered.filter(name=name).first()):
        raise InputError(f'"{name}" is not one of the team\'s labels: {", ".join(map(str, offered)) or "it has none"}.')
    return label if name else None


def _target(group: Group, new: NewAnnotation) -> Rollout | None:
    on_line = bool(new.path) or new.line is not None
    if new.rollout_id is None and not on_line and new.turn is None:
        return None
    if (rollout := group.rollouts.filter(pk=new.rollout_id or 0).first()) is None:
        raise InputError(f"rollout_id must name one of the rollouts of group {group.pk}.")
    if new.turn is not None and (on_line or not 1 <= new.turn <= len(rollout.record.turns)):
        raise InputError(f"Give a turn from 1 to {len(rollout.record.turns)}, or else a path and a line.")
    if on_line:
        shown = {storable(path): lines for path, lines in shown_lines(rollout.record.patch).items()}
        if (new.side, new.line) not in shown.get(storable(new.path), ()):
            raise InputError(f"The patch has no {new.side} line {new.line} in {new.path or 'a file without a path'}.")
    return rollout
