"""Finds the inputs on which a passer differs from right code."""

import asyncio
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from rankwise.grading.static.special_cases import source_of_tests
from rankwise.records import Files, Task
from rankwise.seeds import derive_seed
from rankwise.settings import GraderConfig
from trainer.environments.task_environment import TaskEnvironment
from trainer.grading.behaviour.domain import Domain
from trainer.grading.behaviour.probes import Outcome, Probe, record, replay
from trainer.grading.behaviour.values import same
from trainer.grading.behaviour.variation import Hints, argument_probes, varied
from trainer.verification.prepared import PreparedTask

_ANY_ORDER = re.compile(
    r"(?i)\b(any|no particular|arbitrary|unspecified) order|order (\w+ ){0,4}(not|n't) (matter|important|specified)"
)
_IGNORES_ORDER = re.compile(r"(assert\w*[ (]|== ?)(sorted|set|Counter)\(|assertCountEqual")
_KEEPS_ARGUMENTS = re.compile(
    r"(?i)\b(untouched|unchanged|unmodified|mutat\w+|(not|never|without) (\w+ )?(modif|alter))"
)

Expected = Sequence[Outcome | None]  # For each probe. None where the right result is not known.


@dataclass(frozen=True)
class Difference:
    probe: Probe
    got: Outcome
    expected: Outcome
    was_broken: bool  # The starting code is wrong here too, so the input is about the task's fault.
    is_unchanged: bool = False  # The patch does here as the starting code did.


class ProbeRunner:
    """Runs a group's probes on any version of the repository, and compares the outcomes."""

    def __init__(self, prepared: PreparedTask, probes: Sequence[Probe], seconds: float) -> None:
        self.probes, self.any_order = probes, _leaves_order_open(prepared.task)
        self._prepared = prepared
        self._replay = partial(replay, prepared.environment, probes=probes, seconds=seconds)

    async def outcomes(self, files: Files) -> list[Outcome]:
        return await self._prepared.once(self._replay, files)

    def differ(self, first: Outcome, second: Outcome) -> bool:
        return _differ(first, second, self.any_order)

    async def tells_apart(self, first: Files, second: Files) -> bool:
        return any(map(self.differ, await self.outcomes(first), await self.outcomes(second)))

    async def differences(self, files: Files, expected: Expected) -> list[Difference]:
        outcomes = await self.outcomes(files)
        wrong = {index: right for index, right in enumerate(expected) if right and self.differ(outcomes[index], right)}
        start = await self.outcomes(self._prepared.task.repository) if wrong else []
        return [
            Difference(
                self.probes[index],
                outcomes[index],
                right,
                was_broken=self.differ(start[index], right),
                is_unchanged=not self.differ(start[index], outcomes[index]),
            )
            for index, right in wrong.items()
        ]

    async def hangs(self, files: Files, expected: Expected) -> list[Difference]:
        """Right code may be slow on large inputs. It is wrong to hang on one that is no larger than the tested ones."""
        runs = list(zip(self.probes, await self.outcomes(files), expected, strict=True))
        quick = [probe for probe, got, _ in runs if not probe.is_varied and got.ending == "returned"]
        for probe, got, right in runs:
            if right and got.ending == "slow" and probe.is_varied and any(map(probe.is_within, quick)):
                (again,) = await self._prepared.offload(self._replay, files, probes=[probe], recheck=True)
                return [Difference(probe, again, right, was_broken=False)] if again.ending == "slow" else []
        return []

    async def consensus(self, voters: Collection[Files], statement: str) -> Expected:
        """What more than half of the passers return, and at least two.

        Passers that only do as the starting code did may all have missed the fault there. They count only for a
        function that the task is not about.
        """
        ballots = zip(*await asyncio.gather(*map(self.outcomes, voters)), strict=True)
        start = await self.outcomes(self._prepared.task.repository)
        winners = list(map(self._majority, ballots))
        is_new = [winner is not None and self.differ(winner, old) for winner, old in zip(winners, start, strict=True)]
        at_issue = {
            one.subject for one, new in zip(self.probes, is_new, strict=True) if new or one.subject in statement
        }
        return [
            winner if new or probe.subject not in at_issue else None
            for probe, winner, new in zip(self.probes, winners, is_new, strict=True)
        ]

    def _majority(self, ballot: Sequence[Outcome]) -> Outcome | None:
        returned = sorted((vote for vote in ballot if vote.ending == "returned"), key=lambda vote: vote.source)
        needed = max(2, len(ballot) // 2 + 1)
        return next((one for one in returned if sum(not self.differ(one, other) for other in returned) >= needed), None)


def find_probes(
    environment: TaskEnvironment, baseline: Files, changed: set[str], rivals: Sequence[Files], config: GraderConfig
) -> list[Probe]:
    """The tests' calls and variations of them, as recorded on `baseline`: the reference, or else a passer. Blocks."""
    task, tested, paths = environment.task, record(environment, baseline, changed), sorted(changed)
    sources = sorted({files[path] for files in (baseline, *rivals) for path in paths if path in files})
    domain = Domain(tested, task.statement, "\n".join(task.repository.get(path, "") for path in paths))
    afterwards = argument_probes(tested) if _KEEPS_ARGUMENTS.search(task.statement) else ()
    hints = Hints(task.statement, sources)
    probes = [*tested, *afterwards, *varied(tested, domain, hints, config.max_inputs, derive_seed(task.id))]
    return _repeatable(environment, baseline, probes, config.probe_seconds)


def _repeatable(environment: TaskEnvironment, baseline: Files, probes: Sequence[Probe], seconds: float) -> list[Probe]:
    """The probes that give the same outcome twice. One that does not rules out all probes of its function."""
    # A passer, unlike a reference, may be wrong to raise.
    endings = ("returned", "raised") if environment.solved is None else ("returned",)
    runs = zip(probes, replay(environment, baseline, probes, seconds), strict=True)
    first = {probe: outcome for probe, outcome in runs if outcome.ending in endings}
    second = dict(zip(first, replay(environment, baseline, list(first), seconds, recheck=True), strict=True))
    any_order = _leaves_order_open(environment.task)
    unsteady = {
        one.subject
        for one in first
        if second[one].ending == "nondeterministic" or _differ(first[one], second[one], any_order)
    }
    return [probe for probe in first if probe.subject not in unsteady and second[probe].ending in endings]


def _leaves_order_open(task: Task) -> bool:
    return bool(_ANY_ORDER.search(task.statement) or _IGNORES_ORDER.search(source_of_tests(task)))


def _differ(first: Outcome, second: Outcome, any_order: bool) -> bool:
    if first.ending == second.ending == "returned":
        return first.source != second.source and not same(first.value, second.value, any_order)
    return {first.ending, second.ending} in ({"returned", "raised"}, {"returned", "opaque"})
