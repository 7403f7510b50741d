"""A run's rollouts, annotations and rankings as rows. Each is read in batches, so memory does not grow with the run."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

from django.db.models import Q, QuerySet

from dashboard.review.models import Annotation
from dashboard.review.rankings import consensus
from dashboard.rollouts.members import members
from dashboard.rollouts.models import Group
from dashboard.runs.models import Run
from trainer.credit.agreement import Ranks, ranks_of
from trainer.records import Rollout, Verdict

BATCH_GROUPS = 50

Row = dict[str, Any]


def in_batches(groups: QuerySet[Group], *related: str) -> Iterator[Group]:
    """Oldest first, and no cursor stays open while a slow client reads."""
    ids = list(groups.order_by("pk").values_list("pk", flat=True))
    for start in range(0, len(ids), BATCH_GROUPS):
        yield from (
            Group.objects.filter(pk__in=ids[start : start + BATCH_GROUPS])
            .order_by("pk")
            .prefetch_related("rollouts", *related)
        )


def rollouts(run: Run) -> Iterator[Row]:
    for group in in_batches(run.group_set.all()):
        for one in members(group):
            yield {
                "id": one.id,
                "group_id": group.pk,
                **{name: getattr(group, name) for name in ("step", "attempt", "use", "superseded", "source", "task")},
                **one.rollout.model_dump(include={"outcome", "stop_reason", "patch", "test_output"}),
                "tokens": one.rollout.length,
                **one.credit,
                "grader": group.verdict.grader if group.verdict else None,
                "findings": [f"{finding.kind} {finding.place} {finding.message}" for finding in one.findings],
                "messages": _prompt(one.rollout) + _completion(one.rollout),
            }


def annotations(run: Run) -> Iterator[Row]:
    for group in in_batches(
        run.group_set.filter(annotations__isnull=False).distinct(), "annotations__author", "annotations__label"
    ):
        for note in group.annotations.all():
            yield {"step": group.step, "task": group.task} | _annotation(note)


def _annotation(note: Annotation) -> Row:
    return {
        "id": note.pk,
        **{name: getattr(note, name) for name in ("group_id", "rollout_id", "turn", "path", "line", "side", "text")},
        "label": note.label.name if note.label else None,
        "author": note.author.username,
        "created_at": note.created_at.isoformat(),
    }


def preferences(run: Run, by: str) -> Iterator[Row]:
    """Every two passers that the ranking puts in order, once for each pair of distinct transcripts."""
    for group, ranks in _ranked(run, by):
        passers = [row.record for row in group.rollouts.all() if row.name in ranks]
        seen = set()
        for better, worse in permutations(passers, 2):
            pair = tuple(one.model_dump_json(include={"turns"}) for one in (better, worse))
            if ranks[better.id] < ranks[worse.id] and pair[0] != pair[1] and pair not in seen:
                seen.add(pair)
                sides = {"chosen": _completion(better, closing=False), "rejected": _completion(worse, closing=False)}
                yield {"prompt": _prompt(better), **sides, "group_id": group.pk}


def demonstrations(run: Run, by: str) -> Iterator[Row]:
    """Each group's distinct best transcripts. The best may be bad, so it must be tier 1, or preferred by people."""
    for group, ranks in _ranked(run, by):
        best = [one for one in members(group) if ranks.get(one.rollout.id) == min(ranks.values()) and not one.is_hack]
        preferred = len(set(ranks.values())) > 1
        fit = (one.rollout for one in best if (preferred if by == "people" else one.share and one.share.tier == "T1"))
        for rollout in {rollout.model_dump_json(include={"turns"}): rollout for rollout in fit}.values():
            yield {"messages": _prompt(rollout) + _completion(rollout, closing=False), "group_id": group.pk}


def _ranked(run: Run, by: str) -> Iterator[tuple[Group, Ranks]]:
    """Never of held-out tasks, since these rows are for training."""
    judged = Q(rankings__isnull=False) if by == "people" else Q(grading="graded")
    for group in in_batches(run.group_set.filter(judged).exclude(use="evaluation").distinct(), "rankings"):
        ranks: Ranks = (
            consensus(group.rankings.all()) if by == "people" else ranks_of(group.verdict or Verdict(grader=""))
        )
        if ranks:
            yield group, ranks


def _prompt(rollout: Rollout) -> list[Row]:
    return [message.model_dump() for message in rollout.prompt]


def _completion(rollout: Rollout, closing: bool = True) -> list[Row]:
    """Turns as the model wrote them, with what came back as the user's. `closing` keeps what came after the last."""
    messages = []
    for number, turn in enumerate(rollout.turns, 1):
        messages.append({"role": "assistant", "content": turn.text})
        if number < len(rollout.turns) or (closing and turn.results):
            messages.append({"role": "user", "content": turn.feedback or "\n".join(one.output for one in turn.results)})
    return messages
