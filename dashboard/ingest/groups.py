"""Turns a finished group into rows."""

from collections.abc import Mapping, Sequence

from dashboard.database import copy_in, reserve_ids
from dashboard.jobs.changes import count_counterexamples
from dashboard.jobs.results import store_effect
from dashboard.rollouts import tokens
from dashboard.rollouts.models import Group, Rollout, TokenArrays
from dashboard.search.models import Passage
from dashboard.search.passages import passages_of
from rankwise import records
from rankwise.events import GroupFinished


def store_group(origin: Mapping[str, object], finished: GroupFinished) -> None:
    group = Group.objects.create(**origin, **_columns(finished))
    _store_rollouts(group, finished, start=0)
    if finished.shadow and finished.verdict:
        store_effect(group.run_id, group, finished.verdict, finished.shadow)


def extend_group(group: Group, rows: Sequence[Rollout], finished: GroupFinished) -> None:
    """An imported group has gained rollouts or labels. Its rows stay, and with them their annotations."""
    Group.objects.filter(pk=group.pk).update(**_columns(finished))
    for row, rollout in zip(rows, finished.group.rollouts, strict=False):
        if rollout != row.record:
            columns = {"outcome": rollout.outcome, "advantage": rollout.advantage}
            Rollout.objects.filter(pk=row.pk).update(**columns, record_json=rollout.model_dump_json())
            Passage.objects.filter(rollout=row).delete()
            _store_passages(group, {row.pk: rollout})
    _store_rollouts(group, finished, start=len(rows))


def _columns(finished: GroupFinished) -> dict[str, object]:
    record, verdict, credit = finished.group, finished.verdict, finished.shadow or finished.credit
    flags: set[str] = {flag for one in (verdict.assessments.values() if verdict else ()) for flag in one.flags}
    flags |= {finding.kind for rollout in record.rollouts for finding in rollout.hack_attempts}
    flags |= {"hack" for rollout in record.rollouts if rollout.hack}
    flags |= {"counterexample"} if verdict and count_counterexamples(verdict) else set()
    return {
        "step": finished.step,
        "use": finished.use,
        "task": record.task,
        "source": record.source,
        "harness": record.harness,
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
        "credit_json": finished.credit.model_dump_json() if finished.credit else "",
        "is_shadow": finished.shadow is not None,
        "shadow_json": finished.shadow.model_dump_json() if finished.shadow else "",
    }


def _store_rollouts(group: Group, finished: GroupFinished, start: int) -> None:
    shares, new = finished.credit.shares if finished.credit else {}, finished.group.rollouts[start:]
    rollouts = dict(zip(reserve_ids(Rollout, len(new)), new, strict=True))
    graded = finished.shadow.shares if finished.shadow else shares
    is_trained = finished.use == "trained"
    rows = (
        Rollout(
            id=pk,
            group=group,
            name=rollout.id,
            label=_label(position),
            outcome=rollout.outcome,
            tier=(rollout.id in graded and graded[rollout.id].tier) or "",
            advantage=shares[rollout.id].advantage if rollout.id in shares and is_trained else rollout.advantage,
            record_json=rollout.model_dump_json(exclude={"tokens"}),
        )
        for position, (pk, rollout) in enumerate(rollouts.items(), start)
    )
    copy_in(Rollout, rows, with_ids=True)
    TokenArrays.objects.bulk_create(
        TokenArrays(rollout_id=pk, blob=tokens.pack(one.tokens)) for pk, one in rollouts.items() if one.tokens
    )
    _store_passages(group, rollouts)


def _store_passages(group: Group, rollouts: Mapping[int, records.Rollout]) -> None:
    is_import = bool(group.run.origin) or group.use == "imported"
    passages = (
        Passage(rollout_id=pk, part=part, text=text, is_indexed=not is_import)
        for pk, rollout in rollouts.items()
        for part, text in passages_of(rollout).items()
    )
    copy_in(Passage, passages)


def _label(position: int) -> str:
    """A to Z, then AA, AB and so on."""
    rounds, letter = divmod(position, 26)
    return (_label(rounds - 1) if rounds else "") + chr(ord("A") + letter)
