"""What a run's streams together say of it: its name and settings, what is superseded, and its status.

They arrive in any order, and several may be live at once. So the clients' times decide, and not the order of arrival.
"""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from dashboard.accounts.models import User
from dashboard.database import lock_name
from dashboard.runs import lifecycle
from dashboard.runs.models import MAX_NAME_LENGTH, Run, Status, Stream
from rankwise.client.lines import Opened
from rankwise.events import Ended
from rankwise.records import encodable
from rankwise.validation import shortened

_TAG = TypeAdapter[str](lifecycle.Tag)


def run_of(opened: Opened, sender: User) -> Run:
    """Finds or makes the sender's run of this id, and locks it. Call it inside a transaction."""
    client_id = opened.run or str(opened.stream)
    lock_name(f"streams of {sender.pk} {client_id!a}")
    run = Run.objects.select_for_update(no_key=True).filter(owner=sender, client_id=client_id).first()
    if run is None:
        run = lifecycle.open_fed_run((opened.name.strip() or client_id)[:MAX_NAME_LENGTH], sender)
        run.client_id = client_id
        run.save(update_fields=["client_id"])
    return run


def describe(run: Run, opened: Opened, is_newest: bool) -> list[str]:
    """What the newest stream says of the run holds, and an older one only fills gaps. Returns the problems."""
    given = {
        "name": opened.name.strip()[:MAX_NAME_LENGTH],
        "trainer": opened.trainer[:MAX_NAME_LENGTH],
        "steps": max(opened.steps, 0),
        "trainer_config_json": encodable(json.dumps(opened.config, ensure_ascii=False)) if opened.config else "",
    }
    for field, value in given.items():
        if value and (is_newest or getattr(run, field) in ("", 0, run.client_id)):
            setattr(run, field, value)
    problems = []
    for tag in opened.tags[: lifecycle.MAX_TAGS]:
        try:
            run.tags = sorted({*run.tags, _TAG.validate_python(tag)})
        except ValidationError:
            problems.append(f"The tag {shortened(tag, 60)!r} is not one line of 1 to 40 characters.")
    del run.tags[lifecycle.MAX_TAGS :]
    if len(opened.tags) > lifecycle.MAX_TAGS:
        problems.append(f"A run may have {lifecycle.MAX_TAGS} tags.")
    return problems


def rewind(run: Run) -> None:
    """The first stream has nothing to supersede, unless one from before it turns up."""
    for stream in run.streams.order_by("opened_at")[1:]:
        if stream.from_step is not None:
            numbers = {"kept_through": 0, "number": run.cursor + 1}
            run.rewinds.get_or_create(step=stream.from_step, time=stream.opened_at, defaults=numbers)
            opened_at = datetime.fromtimestamp(stream.opened_at, UTC)
            run.group_set.filter(step__gt=stream.from_step, time__lt=opened_at).update(superseded=True)


def settle_status(run: Run, streams: Sequence[Stream], sending: Stream | None = None) -> bool:
    """Gives the run the status of its latest end, unless a stream is live. Returns whether one is.

    A stream that was killed never ends. So only the newest counts as live, and those that have outlasted every end.
    """
    newest = max(streams, key=lambda one: one.opened_at)
    last = max((one for one in streams if one.ended_json), key=lambda one: one.last_line_at, default=None)
    live = [
        one
        for one in streams
        if not one.ended_json and (one == newest or (last and one.last_line_at > last.last_line_at))
    ]
    if last and not live:
        ended = Ended.model_validate_json(last.ended_json)
        lifecycle.end_feed(
            run.pk, Status.STOPPED if ended.status == "paused" else ended.status, ended.cause, ended.traceback
        )
    elif sending in live and run.status != Status.RUNNING:
        lifecycle.reopen(run.pk)
    return bool(live)
