"""Turns a finished group into rows."""

from collections.abc import Mapping

from dashboard.rollouts import tokens
from dashboard.rollouts.models import Group, Rollout, TokenArrays
from dashboard.search.models import Passage
from dashboard.search.passages import passages_of
from trainer.events import GroupFinished


def store_group(origin: Mapping[str, object], finished: GroupFinished) -> None:
    record, verdict, credit = finished.group, finished.verdict, finished.credit
    shares = credit.shares if credit else {}
    flags: set[str] = {flag for one in (verdict.assessments.values() if verdict else ()) for flag in one.flags}
    flags |= {finding.kind for rollout in record.rollouts for finding in rollout.hack_attempts}
    group = Group.objects.create(
        **origin,
        step=finished.step,
        use=finished.use,
        task=record.task,
        source=record.source,
        statement=record.statement,
        kind=record.kind,
        outcomes=[rollout.outcome for rollout in record.rollouts],
        passed=len(record.passers),
        scored=len(record.scorable),
        tiers=sorted({share.tier for share in shares.values() if share.tier}),
        flags=sorted(flags),
        grading=credit.grading if credit else "skipped",
        moved=credit.moved if credit else 0,
        scale=credit.scale if credit else None,
        verdict_json=verdict.model_dump_json() if verdict else "",
        credit_json=credit.model_dump_json() if credit else "",
    )
    rows = Rollout.objects.bulk_create(
        Rollout(
            group=group,
            name=rollout.id,
            label=_label(position),
            outcome=rollout.outcome,
            tier=(rollout.id in shares and shares[rollout.id].tier) or "",
            advantage=shares[rollout.id].advantage if rollout.id in shares and finished.use == "trained" else None,
            record_json=rollout.model_dump_json(exclude={"tokens"}),
        )
        for position, rollout in enumerate(record.rollouts)
    )
    TokenArrays.objects.bulk_create(
        TokenArrays(rollout=row, blob=tokens.pack(rollout.tokens))
        for row, rollout in zip(rows, record.rollouts, strict=True)
        if rollout.tokens
    )
    Passage.objects.bulk_create(
        Passage(rollout=row, part=part, text=text)
        for row, rollout in zip(rows, record.rollouts, strict=True)
        for part, text in passages_of(rollout).items()
    )


def _label(position: int) -> str:
    """A to Z, then AA, AB and so on."""
    rounds, letter = divmod(position, 26)
    return (_label(rounds - 1) if rounds else "") + chr(ord("A") + letter)
