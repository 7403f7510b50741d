"""Turns a finished group into rows."""

from collections.abc import Mapping, Sequence

from dashboard.jobs.changes import count_counterexamples
from dashboard.rollouts import tokens
from dashboard.rollouts.models import Group, Rollout, TokenArrays
from dashboard.search.models import Passage
from dashboard.search.passages import passages_of
from rankwise import records
from rankwise.events import GroupFinished

LONG_CHARS = 10_000


def store_group(origin: Mapping[str, object], finished: GroupFinished) -> None:
    _store_rollouts(Group.objects.create(**origin, **_columns(finished)), finished, start=0)


def extend_group(group: Group, rows: Sequence[Rollout], finished: GroupFinished) -> None:
    """An imported group has gained rollouts or labels. Its rows stay, and with them their annotations."""
    Group.objects.filter(pk=group.pk).update(**_columns(finished))
    for row, rollout in zip(rows, finished.group.rollouts, strict=False):
        if rollout != row.record:
            Rollout.objects.filter(pk=row.pk).update(outcome=rollout.outcome, record_json=rollout.model_dump_json())
            Passage.objects.filter(rollout=row).delete()
            _store_passages([(row, rollout)])
    _store_rollouts(group, finished, start=len(rows))


def _columns(finished: GroupFinished) -> dict[str, object]:
    record, verdict, credit = finished.group, finished.verdict, finished.credit
    flags: set[str] = {flag for one in (verdict.assessments.values() if verdict else ()) for flag in one.flags}
    flags |= {finding.kind for rollout in record.rollouts for finding in rollout.hack_attempts}
    flags |= {"hack" for rollout in record.rollouts if rollout.hack}
    flags |= {"counterexample"} if verdict and count_counterexamples(verdict) else set()
    return {
        "step": finished.step,
        "use": finished.use,
        "task": record.task,
        "source": record.source,
        "statement": record.statement,
        "kind": record.kind,
        "outcomes": [rollout.outcome for rollout in record.rollouts],
        "passed": len(record.passers),
        "scored": len(record.scorable),
        "reward_sum": sum(rollout.reward for rollout in record.scorable),
        "tiers": sorted({share.tier for share in (credit.shares.values() if credit else ()) if share.tier}),
        "flags": sorted(flags),
        "grading": credit.grading if credit else "skipped",
        "moved": credit.moved if credit else 0,
        "scale": credit.scale if credit else None,
        "verdict_json": verdict.model_dump_json() if verdict else "",
        "credit_json": credit.model_dump_json() if credit else "",
    }


def _store_rollouts(group: Group, finished: GroupFinished, start: int) -> None:
    shares, rollouts = finished.credit.shares if finished.credit else {}, finished.group.rollouts[start:]
    rows = [
        Rollout(
            group=group,
            name=rollout.id,
            label=_label(position),
            outcome=rollout.outcome,
            tier=(rollout.id in shares and shares[rollout.id].tier) or "",
            advantage=shares[rollout.id].advantage if rollout.id in shares and finished.use == "trained" else None,
            record_json=rollout.model_dump_json(exclude={"tokens"}),
        )
        for position, rollout in enumerate(rollouts, start)
    ]
    Rollout.objects.bulk_create(rows, _batch_size([row.record_json for row in rows]))
    pairs = list(zip(rows, rollouts, strict=True))
    TokenArrays.objects.bulk_create(
        TokenArrays(rollout=row, blob=tokens.pack(one.tokens)) for row, one in pairs if one.tokens
    )
    _store_passages(pairs)


def _store_passages(pairs: Sequence[tuple[Rollout, records.Rollout]]) -> None:
    passages = [
        Passage(rollout=row, part=part, text=text)
        for row, rollout in pairs
        for part, text in passages_of(rollout).items()
    ]
    Passage.objects.bulk_create(passages, _batch_size([passage.text for passage in passages]))


def _batch_size(texts: Sequence[str]) -> int | None:
    """Several rows are sent as arrays, whose quotes and backslashes psycopg escapes one by one, in Python."""
    return 1 if sum(map(len, texts)) > LONG_CHARS * len(texts) else None


def _label(position: int) -> str:
    """A to Z, then AA, AB and so on."""
    rounds, letter = divmod(position, 26)
    return (_label(rounds - 1) if rounds else "") + chr(ord("A") + letter)
