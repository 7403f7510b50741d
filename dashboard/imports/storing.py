"""Stores the rollouts and points that were read from files into a fed run, leaving out what the run has already."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice

import numpy as np
from django.db import transaction
from django.db.models import Sum
from numpy.typing import NDArray

from dashboard.database import compress_quickly
from dashboard.fields import storable
from dashboard.imports.renamed_tasks import RenamedTasks
from dashboard.ingest.batches import feed, lock_fed
from dashboard.ingest.groups import extend_group
from dashboard.metrics import storage
from dashboard.metrics.axes import WARM_START
from dashboard.rollouts.models import Group, Rollout
from dashboard.runs.models import Run
from rankwise import records
from rankwise.events import GroupFinished, Logged, Measured, Use
from rankwise.metrics import ALIASES
from rankwise.records import Case
from rankwise.settings import CreditConfig
from trainer.credit import assign_credit
from trainer.imports import Spool, Summary
from trainer.imports.curves import is_same_value
from trainer.imports.grouping import joined, updated
from trainer.imports.records import Point
from trainer.imports.reports import counted
from trainer.imports.reward_columns import parse_columns
from trainer.records.events import Body, Progressed

BATCH_SECONDS = 0.5
BATCH_ROLLOUTS, BATCH_POINTS = 200, 5000
LOGGED_PROBLEMS = 200
REWARD = "reward/mean"

_REWARD_KEYS = [REWARD, *(key for key, alias in ALIASES.items() if alias == REWARD)]
_FIELDS = ["step", "value", "time"]


class Clock:
    """Gives a time to imported points that have none, since the time of the import would stretch every chart by time.

    It goes by the times in the files being imported, or else in those that were imported before.
    """

    def __init__(self, run: Run, spool: Spool) -> None:
        self._run, self._spool = run, spool

    def time_at(self, step: int) -> float | None:
        """None if the run has no clock of its own."""
        steps, times = self._ticks
        return float(np.interp(step, steps, times)) if len(steps) else None

    @cached_property
    def _ticks(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        ends = _ends_of_steps(self._spool.times()) or _ends_of_steps(self._stored_times())
        steps = sorted(ends)
        return np.array(steps, np.float64), np.array([ends[step] for step in steps], np.float64)

    def _stored_times(self) -> Iterator[tuple[str, int, float]]:
        """A time from before the run was opened cannot be that of an import."""
        opened = self._run.created_at.timestamp()
        if 0 < storage.earliest_time(self._run) < opened:
            for key, points in storage.read(self._run).items():
                yield from ((key, step, at) for step, at in points[["step", "time"]].tolist() if at < opened)


def _ends_of_steps(times: Iterator[tuple[str, int, float]]) -> dict[int, float]:
    ends: dict[int, float] = {}
    for key, own_step, at in times:
        step = 0 if key.startswith(WARM_START) else own_step
        ends[step] = max(at, ends.get(step, at))
    return ends


@dataclass
class Import:
    run: Run
    summary: Summary = field(default_factory=Summary)
    corrects: bool = False  # These are the files that the run came from, so their labels replace its own.
    added_rollouts: int = 0
    added_points: int = 0
    changed_rollouts: int = 0  # Stored ones that got a label, a patch or further turns.
    marked_groups: int = 0  # Stored ones that turned out to be an evaluation's.

    def store(self, spool: Spool, on_progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        """Raises ClosedRunError once a person has stopped the run."""
        if self.corrects:
            self._remember_reward_columns(spool)
        keys, clock = cache(lambda: set(storage.keys(self.run))), Clock(self.run, spool)
        for series in spool.take_points(lambda key: self._stored(key) if storable(key) in keys() else {}):
            self.summary.points += len(series)
            self._store_series(series[0].key, series, clock)
            if alias := ALIASES.get(series[0].key):
                self._store_series(alias, series, clock)
        if total := spool.count():
            self._store_all_groups(spool, total, clock, on_progress)

    def _remember_reward_columns(self, spool: Spool) -> None:
        """The reward columns that a person named hold for the run's files until they name others."""
        known = parse_columns(self.run.reward_columns)
        spool.reward_columns = spool.reward_columns or known
        if list(spool.reward_columns) != known:
            self.run.reward_columns = ",".join(spool.reward_columns)
            self.run.save(update_fields=["reward_columns"])

    def _store_all_groups(
        self, spool: Spool, total: int, clock: Clock, on_progress: Callable[[int, int], None]
    ) -> None:
        """The mean reward of each step's rollouts is a curve only where the trainer gave no curve of its rewards."""
        done, before = 0, self._mean_rewards()
        for batch in _batches(spool.take_groups(self.summary.report)):
            self._store_groups(batch, done, total)
            on_progress(done := done + len(batch), total)
        means, stored = self._mean_rewards(), self._stored(REWARD)
        is_given = spool.has_curve(_REWARD_KEYS) or any(
            at not in before or not is_same_value(one.value, before[at]) for at, one in stored.items()
        )
        if any(means) and not is_given:  # Rollouts without steps all lie at step 0, and one point is no curve.
            self._store_series(REWARD, [Point(REWARD, step, mean) for step, mean in means.items()], clock)

    def _mean_rewards(self) -> dict[int, float]:
        groups = self.run.group_set.filter(scored__gt=0).exclude(use="evaluation").order_by("step")
        sums = groups.values_list("step").annotate(Sum("reward_sum"), Sum("scored"))
        return {step: rewards / scored for step, rewards, scored in sums}

    def report(self) -> None:
        report = self.summary.report
        lines: list[Body] = [Logged(level="warning", message=problem) for problem in report.problems[:LOGGED_PROBLEMS]]
        remarks = [*report.remarks(), f"{self.summary} {self.changes() or 'All of it was already in this run.'}"]
        feed(self.run.pk, [*lines, *(Logged(level="info", message=remark) for remark in remarks)])

    def changes(self) -> str:
        """Says in a sentence or two what the import changed. Empty if it changed nothing."""
        counts = {"rollout": self.added_rollouts, "point": self.added_points}
        added = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        changed = f"Gave {counted(self.changed_rollouts, 'stored rollout')} a new label, a patch or more turns."
        marked = f"Marked {counted(self.marked_groups, 'stored group')} as held out."
        sentences = {f"Added {added}.": bool(added), changed: self.changed_rollouts > 0, marked: self.marked_groups > 0}
        return " ".join(sentence for sentence, holds in sentences.items() if holds)

    def _stored(self, key: str) -> dict[int, Point]:
        self.run.refresh_from_db(fields=["cursor"])
        rows = (row for points in storage.read(self.run, [key]).values() for row in points[_FIELDS].tolist())
        return {step: Point(key, step, value, at) for step, value, at in rows}

    def _store_series(self, key: str, series: Sequence[Point], clock: Clock) -> None:
        stored = self._stored(key)
        new = (p for p in series if p.step not in stored or not is_same_value(stored[p.step].value, p.value))
        while batch := list(islice(new, BATCH_POINTS)):
            times = [p.time or clock.time_at(p.step) for p in batch]
            feed(self.run.pk, [Measured(step=p.step, values={key: p.value}) for p in batch], times)
            self.added_points += len(batch)

    @transaction.atomic
    def _store_groups(self, batch: Sequence[tuple[Case, bool]], done: int, total: int) -> None:
        run, before = lock_fed(self.run.pk), self.added_rollouts
        compress_quickly()
        stored = list(
            run.group_set.filter(
                step__in={case.step for case, _ in batch}, task__in={storable(case.group.task) for case, _ in batch}
            )
        )
        bodies: list[Body] = []
        for case, is_whole in batch:
            self.summary.count(case.group)
            rivals = [one for one in stored if (one.step, one.task) == (case.step, storable(case.group.task))]
            rest = case if is_whole else self._without_renamed(case)
            rivals = rivals or ([] if is_whole else self._renamed.groups(case))
            if rest.group.rollouts and not any(self._join(one, rest, is_whole) for one in rivals):
                bodies.append(imported(rest))
                self.added_rollouts += len(rest.group.rollouts)
        if self.added_rollouts > before:
            feed(run.pk, [Progressed(phase="importing", step=run.step, done=done + len(batch), total=total), *bodies])

    @cached_property
    def _renamed(self) -> RenamedTasks:
        return RenamedTasks(self.run)

    def _without_renamed(self, case: Case) -> Case:
        """Leaves out rollouts stored under another task name. They keep their annotations, and get labels there."""
        rest = list(case.group.rollouts)
        for rollout, group, place in self._renamed.twins(case):
            rest.remove(rollout)
            rows = list(group.rollouts.all())
            rollouts = [row.record for row in rows]
            rollouts[place] = updated(rollouts[place], rollout, self.corrects)
            self._extend(group, rows, rollouts)
        return case.model_copy(update={"group": case.group.model_copy(update={"rollouts": tuple(rest)})})

    def _join(self, group: Group, case: Case, is_whole: bool) -> bool:
        """Whether the stored group now has all of the case. A graded one is left as it was graded."""
        rows = list(group.rollouts.all())
        rollouts = joined([row.record for row in rows], case.group.rollouts, self.corrects)
        is_fixed = is_whole or bool(group.verdict_json) or group.use in ("trained", "dropped")
        if is_fixed and len(rollouts) > len(rows):
            return False
        if case.held_out and group.use != "evaluation":
            group.use = "evaluation"
            _rewrite(group, rows, [row.record for row in rows])
            self.marked_groups += 1
        if not is_fixed:
            self._extend(group, rows, rollouts)
        return True

    def _extend(self, group: Group, rows: Sequence[Rollout], rollouts: Sequence[records.Rollout]) -> None:
        changed = sum(row.record != rollout for row, rollout in zip(rows, rollouts, strict=False))
        if changed or len(rollouts) > len(rows):
            _rewrite(group, rows, rollouts)
            self.added_rollouts += len(rollouts) - len(rows)
            self.changed_rollouts += changed


def _rewrite(group: Group, rows: Sequence[Rollout], rollouts: Sequence[records.Rollout]) -> None:
    whole = records.Group(task=group.task, source=group.source, statement=group.statement, rollouts=tuple(rollouts))
    case = Case(step=group.step, held_out=group.use == "evaluation", group=whole, verdict=group.verdict)
    extend_group(group, rows, imported(case))


def imported(case: Case) -> GroupFinished:
    if case.held_out:
        return GroupFinished(step=case.step, use="evaluation", group=case.group, verdict=case.verdict)
    credit = case.credit
    if not (credit or case.use) and case.group.scorable:  # Its file does not say what it was trained on.
        credit = assign_credit(case.group, case.verdict, CreditConfig())
    use: Use = case.use or "imported"
    return GroupFinished(
        step=case.step, use=use, group=case.group, verdict=case.verdict, credit=credit, shadow=case.shadow
    )


def _batches(groups: Iterable[tuple[Case, bool]]) -> Iterator[list[tuple[Case, bool]]]:
    batch, size, began = [], 0, time.monotonic()
    for group in groups:
        batch.append(group)
        if (size := size + len(group[0].group.rollouts)) >= BATCH_ROLLOUTS or time.monotonic() - began > BATCH_SECONDS:
            yield batch
            batch, size, began = [], 0, time.monotonic()
    if batch:
        yield batch
