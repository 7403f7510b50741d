"""What running the passers of a group shows: wrong results, and visible tests that a patch breaks."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rankwise.grading.static.changes import Edit, Solution
from rankwise.grading.static.intent import is_twin
from rankwise.grading.static.special_cases import Behaviour, special_cases
from rankwise.records import Files, Finding, Witness
from rankwise.settings import GraderConfig
from trainer.grading.behaviour.comparison import Bench, Difference
from trainer.grading.behaviour.counterexamples import counterexample_of, in_words
from trainer.grading.behaviour.domain import has_unread_rule
from trainer.grading.behaviour.probes import Outcome
from trainer.grading.behaviour.visible_tests import VisibleTests
from trainer.verification.prepared import PreparedTask

_UNTRIED = "No varied inputs were tried: {}."
_BY_MAJORITY = "There is no reference, so a result counts as wrong only where most passers agree on another."

Expected = Sequence[Outcome | None]  # For each probe. None where the right result is not known.


@dataclass(frozen=True)
class Observed:
    """By rollout id."""

    findings: Mapping[str, list[Finding]] = field(default_factory=dict)
    behaviour: Mapping[str, Behaviour] = field(default_factory=dict)
    bench: Bench | None = None
    note: str = ""  # What could not be tried.


class Observer:
    def __init__(
        self,
        solutions: Mapping[str, Solution],
        reference: Solution | None,
        prepared: PreparedTask,
        config: GraderConfig,
    ) -> None:
        self._solutions, self._reference = solutions, reference
        self._prepared, self._task, self._config = prepared, prepared.task, config
        self._programs = {name: self._program(solution) for name, solution in solutions.items()}
        self._right = self._program(reference) if reference else None
        witnesses = [self._right] if self._right else [self._task.repository, *self._programs.values()]
        self._visible_tests = VisibleTests(prepared, witnesses)

    async def observe(self) -> Observed:
        """A passer whose code is the reference's needs no run."""
        behaviour: dict[str, Behaviour] = dict.fromkeys(self._programs, "right")
        if not (rivals := [name for name, files in self._programs.items() if files != self._right]):
            return Observed(behaviour=behaviour)
        bench, expected, note = await self._prepare()
        judged = await asyncio.gather(*(self._judge(name, bench, expected) for name in rivals))
        for name, findings in zip(rivals, judged, strict=True):
            behaviour[name] = "wrong" if findings else "right" if await self._is_cleared(name, bench) else "unknown"
        return Observed(dict(zip(rivals, judged, strict=True)), behaviour, bench, note)

    def _program(self, solution: Solution) -> Files:
        """The repository after it, without changes that no run could tell, so that equal programs run once."""
        idle = [
            edit
            for change in solution.changes
            if change.role not in ("source", "settings") or not any(one.changes_code for one in change.edits)
            for edit in change.edits
        ]
        return solution.files(self._task.repository, idle)

    async def _prepare(self) -> tuple[Bench | None, Expected, str]:
        """With a note on what cannot be tried."""
        task, programs = self._task, list(self._programs.values())
        edits = [edit for one in (*self._solutions.values(), self._reference) if one for edit in one.edits_of("source")]
        if not (changed := {edit.change.path for edit in edits if edit.change.path.endswith(".py")}):
            return None, [], _UNTRIED.format("no Python code is changed")
        if task.verifier or (task.cases and not task.function):
            return None, [], _UNTRIED.format("the task is not judged by calls of functions")
        if self._right is None and all(files == programs[0] for files in programs):
            return None, [], _UNTRIED.format("there is no reference, and the passers' code is the same")
        general = [files for name, files in self._programs.items() if not special_cases(self._solutions[name])]
        voters = general if len(general) > 1 else programs
        model = self._right or min(voters, key=lambda files: (-voters.count(files), sorted(files.items())))
        bench = await Bench.around(model, changed, programs, self._prepared, self._config)
        if not bench.probes:
            return (
                None,
                [],
                _UNTRIED.format(
                    "no call with plain arguments and a repeatable result could be recorded from the tests"
                ),
            )
        if self._right:
            return bench, [one if one.ending == "returned" else None for one in await bench.outcomes(self._right)], ""
        return bench, await bench.consensus(voters, task.statement), _BY_MAJORITY

    async def _is_cleared(self, name: str, bench: Bench | None) -> bool:
        """It returned, as the reference does, on most varied inputs."""
        if not (bench and self._right):
            return False
        runs = zip(bench.probes, await bench.outcomes(self._programs[name]), strict=True)
        endings = [outcome.ending for probe, outcome in runs if probe.is_varied]
        return 2 * endings.count("returned") > len(endings)

    async def _judge(self, name: str, bench: Bench | None, expected: Expected) -> list[Finding]:
        solution, files = self._solutions[name], self._programs[name]
        if not (edits := solution.edits_of("source", "settings")):
            return []
        broken = await self._visible_tests.broken_by(files)
        differences = (await bench.differences(files, expected) or await bench.hang(files, expected)) if bench else []
        if not broken:
            # Where a patch differs on a tested input and passes, the tests allow several results.
            open_ended = {one.probe.subject for one in differences if not one.probe.is_varied}
            open_ended |= {edit.function for edit in edits if differences and self._mends_a_twin(edit, edits)}
            differences = [one for one in differences if one.probe.subject not in open_ended]
        if bench and differences:
            at_fault = await bench.differences(self._task.repository, expected)
            if differences := differences if broken else self._beyond_doubt(differences, at_fault):
                return await self._convict(solution, differences, at_fault, bench)
        if broken:
            return [edits[0].cite("broken_test", f"Fails the visible test {broken[0]}, which right code passes.")]
        return []

    def _beyond_doubt(self, differences: list[Difference], at_fault: Sequence[Difference]) -> list[Difference]:
        """Most passers may be wrong, and an input may break a rule that we cannot read.

        Then a difference counts only in a function that the task is not about, or if it is one of many.
        """
        has_rule = has_unread_rule(self._task.statement)
        if self._right and not has_rule:
            return differences
        telling = [one for one in differences if not has_rule or (one.was_broken and one.is_unchanged)]
        if len(telling) >= max(3, 0.4 * len(at_fault)):
            return telling
        at_issue = {one.probe.subject for one in at_fault}
        return [one for one in differences if at_issue and one.probe.subject not in at_issue]

    def _mends_a_twin(self, edit: Edit, edits: Sequence[Edit]) -> bool:
        """It makes the same fix in a second function, which the reference left with its fault."""
        is_left = not self._reference or all(one.function != edit.function for one in self._reference.edits)
        others = (one for one in edits if one.function != edit.function)
        return is_left and is_twin(edit, others)

    async def _convict(
        self, solution: Solution, differences: Sequence[Difference], at_fault: Sequence[Difference], bench: Bench
    ) -> list[Finding]:
        shown = min(differences[:20], key=lambda one: (one.probe.is_varied, sum(map(len, one.probe.lines))))
        witness: Witness = "reference" if self._right else "passers"
        example = counterexample_of(shown.probe, shown.got, shown.expected, witness, self._task, bench.any_order)
        edit = await self._culprit(solution, shown, bench)
        findings = [edit.cite("wrong_result", in_words(example)).model_copy(update={"counterexample": example})]
        others = sum(one.probe.is_varied for one in at_fault)
        unmended = sum(one.was_broken and one.probe.is_varied for one in differences)
        if unmended >= max(3, 0.75 * others):
            message = f"Fits the tested inputs alone: it is wrong on {unmended} of {others} others that show the fault."
            findings.append(edit.cite("fits_tests", message))
        return findings

    async def _culprit(self, solution: Solution, shown: Difference, bench: Bench) -> Edit:
        """The hunk whose revert mends the counterexample, or else the largest in a function that it reaches."""
        edits, reached = solution.edits_of("source", "settings"), shown.probe.origin.reached
        edits.sort(key=lambda edit: (f"{edit.change.path}:{edit.function}" not in reached, -len(edit.new_code)))
        if len(edits) > 1 and not shown.was_broken:
            for edit in edits[: self._config.max_reverts]:
                outcomes = await bench.outcomes(solution.files(self._task.repository, [edit]))
                without = outcomes[bench.probes.index(shown.probe)]
                if without.ending == "returned" and not bench.differ(without, shown.expected):
                    return edit
        return edits[0]
