"""Counts, step by step, of what the groups and the rollouts of a run did. A large step is counted by a sample."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from django.core.cache import cache
from django.db.models import Count, Exists, F, Max, OuterRef, QuerySet, Sum, TextField, Window
from django.db.models.functions import MD5, Cast, RowNumber

from dashboard.caching import SECONDS
from dashboard.rollouts.models import Group, Rollout, TokenArrays
from dashboard.runs.models import Run
from rankwise import records

MAX_STEPS = 30
GROUPS_A_STEP, ROLLOUTS_A_STEP = 256, 64
QUOTED_CHARS = 300


@dataclass
class Tally:
    counts: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    errors: Counter[str] = field(default_factory=Counter)  # Of tool calls.
    examples: dict[str, int] = field(default_factory=dict)  # For a count, the id of a group that is in it.

    def add(self, example: int | None = None, /, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.counts[name] += amount
            if amount and example:
                self.examples[name] = example

    @classmethod
    def of(cls, tallies: Sequence["Tally"]) -> Self:
        total = cls()
        for tally in tallies:
            total.add(**tally.counts)
            total.errors += tally.errors
            total.examples |= tally.examples
        return total


class Step(NamedTuple):
    """A step, with counts that change whenever its groups do and so serve as a cache key."""

    step: int
    groups: int
    newest: int
    scored: int
    passed: int


Counting = Callable[[Run, QuerySet[Group]], Iterator[tuple[int, Tally]]]


def latest_steps(groups: QuerySet[Group]) -> list[Step]:
    states = groups.values_list("step").annotate(Count("pk"), Max("pk"), Sum("scored"), Sum("passed"))
    return sorted(Step(*state) for state in states.order_by("-step")[:MAX_STEPS])


def by_step(run: Run, groups: QuerySet[Group], steps: Sequence[Step], count: Counting) -> dict[int, Tally]:
    """Only the steps that have changed are read, all at once."""
    names = {step.step: ":".join(map(str, (count.__name__, run.uuid, *step))) for step in steps}
    known = cache.get_many(names.values())
    if changed := {step: list[Tally]() for step, name in names.items() if name not in known}:
        for step, tally in count(run, groups.filter(step__in=changed)):
            changed[step].append(tally)
        cache.set_many(fresh := {names[step]: Tally.of(parts) for step, parts in changed.items()}, SECONDS)
        known |= fresh
    return {step: known[name] for step, name in names.items()}


def count_groups(run: Run, groups: QuerySet[Group]) -> Iterator[tuple[int, Tally]]:
    """Rubrics, reward terms and imported scores can make a group teach although it is not mixed."""
    scored = groups.exclude(kind="unlabelled").defer("statement", "verdict_json")
    for group in _sample(scored, "step", GROUPS_A_STEP):
        shares = group.credit.shares.values() if group.credit else ()
        teaches = group.kind == "mixed" or any(abs(share.advantage) > 1e-9 for share in shares)
        ranks = [share.rank for share in shares if share.rank]
        tally = Tally()
        tally.add(group.pk, groups=1, scored=group.scored, passed=group.passed, single=group.scored == 1)
        tally.add(group.pk, **{"teaching" if teaches else group.kind: 1})
        if not group.is_shadow:
            tally.add(group.pk, verdicts=group.grading != "skipped", fallbacks=group.grading == "fallback")
        tally.add(group.pk, ranked=len(ranks) > 1, ties=len(ranks) > 1 and len(set(ranks)) == 1)
        yield group.step, tally


def count_rollouts(run: Run, groups: QuerySet[Group]) -> Iterator[tuple[int, Tally]]:
    rollouts = Rollout.objects.filter(group__in=groups).exclude(outcome="broken")
    sampled_here = Exists(TokenArrays.objects.filter(rollout=OuterRef("pk")))
    rows = _sample(rollouts, "group__step", ROLLOUTS_A_STEP).annotate(has_tokens=sampled_here)
    columns = rows.values_list("group", "group__step", "has_tokens", "record_json")
    turn_limit = None if run.is_fed else run.run_config.agent.max_turn_tokens
    for group_id, step, has_tokens, text in columns.iterator(chunk_size=8):
        rollout = records.Rollout.model_validate_json(text)
        tally = _count_calls(group_id, rollout, is_ours=has_tokens or not run.is_fed)
        # One that wasted its turns on faulty calls would do no better with more of them.
        is_wasted = rollout.stop_reason == "turn_limit" and 2 * tally.counts["faulty"] > tally.counts["turns"]
        limit = None if rollout.passed or is_wasted else _limit(rollout, turn_limit)
        tally.add(group_id, rollouts=1, **({"cut": 1, limit: 1} if limit else {}))
        if limit in ("max_turn_tokens", "max_tokens") and rollout.turns:
            tally.add(thinking="<think>" in (last := rollout.turns[-1].text) and "</think>" not in last)
        yield step, tally


def _count_calls(group_id: int, rollout: records.Rollout, is_ours: bool) -> Tally:
    """In another harness, a turn without a call may be plain talk, and a call may go unanswered."""
    tally = Tally()
    tally.add(plain_text=any("/submit" in message.content for message in rollout.prompt[:1]))
    for number, turn in enumerate(rollout.turns, 1):
        if number == len(rollout.turns) and not turn.results and rollout.stop_reason in ("token_limit", "time_limit"):
            continue  # It was cut off before its call.
        errors = [
            "The arguments are not a valid JSON object." if is_unparsed else result.output[:QUOTED_CHARS]
            for result in turn.results
            if (is_unparsed := records.UNPARSED in result.call.arguments) or (is_ours and not result.ok)
        ]
        lacks_call = is_ours and turn.lacks_call
        tally.add(group_id, turns=is_ours or bool(turn.results), faulty=lacks_call or bool(errors), no_call=lacks_call)
        tally.errors.update(errors)
    tally.errors = Counter(dict(tally.errors.most_common(3)))
    return tally


def _limit(rollout: records.Rollout, max_turn_tokens: int | None) -> str | None:
    """The name of the agent's setting that ended the rollout."""
    if rollout.stop_reason == "token_limit":
        fills_turn = max_turn_tokens is None or any(turn.tokens >= max_turn_tokens for turn in rollout.turns[-1:])
        return "max_turn_tokens" if fills_turn else "max_tokens"
    return {"turn_limit": "max_turns", "time_limit": "max_seconds"}.get(rollout.stop_reason)


def _sample(rows: QuerySet[Any], step: str, size: int) -> QuerySet[Any]:
    """Samples each step's rows by a hash, since its trained groups are stored before its dropped ones."""
    place = Window(RowNumber(), partition_by=F(step), order_by=MD5(Cast("pk", TextField())))
    placed: QuerySet[Any] = rows.alias(place=place)
    return placed.filter(place__lte=size).order_by("pk")
