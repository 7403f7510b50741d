"""What running the passers of a group shows: wrong results, and visible tests that a patch breaks."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from rankwise.grading.static.changes import Edit, Solution
from rankwise.grading.static.findings import GroupPatches
from rankwise.grading.static.intent import repeats_a_change
from rankwise.grading.static.special_cases import Behaviour, special_cases
from rankwise.records import Files, Finding, Witness
from rankwise.settings import GraderConfig
from trainer.grading.behaviour.comparison import Difference, Expected, ProbeRunner, find_probes
from trainer.grading.behaviour.counterexamples import counterexample_of, in_words
from trainer.grading.behaviour.domain import has_unread_rule
from trainer.verification.prepared import PreparedTask
from trainer.verification.unit_tests import UnitTests

_UNTRIED = "No varied inputs were tried: {}."
_NO_PROBES = "no call with plain arguments and a repeatable result could be recorded from the tests"
_BY_MAJORITY = "There is no reference, so a result counts as wrong only where most passers agree on another."


@dataclass(frozen=True)
class BehaviourReport:
    """Findings and behaviour are by rollout id."""

    findings: Mapping[str, list[Finding]]
    behaviour: Mapping[str, Behaviour]
    runner: ProbeRunner | None = None
    note: str = ""  # What could not be tried.


class BehaviourCheck:
    """Runs each passer on the visible tests and on varied inputs, beside the reference or the other passers."""

    def __init__(
        self, patches: GroupPatches, prepared: PreparedTask, config: GraderConfig, failing: Collection[str] = ()
    ) -> None:
        """`failing` names those that another trainer passed, but that fail the task's tests here."""
        self._failing_here = failing
        self._solutions, self._reference = patches.passers, patches.reference
        self._prepared, self._task, self._config = prepared, prepared.task, config
        self._programs = {name: self._program(solution) for name, solution in patches.passers.items()}
        self._right = self._program(patches.reference) if patches.reference else None

    async def run(self) -> BehaviourReport:
        """A passer whose code is the reference's needs no run."""
        behaviour: dict[str, Behaviour] = dict.fromkeys(self._programs, "right")
        if not (rivals := [name for name, files in self._programs.items() if files != self._right]):
            return BehaviourReport({}, behaviour)
        runner, expected, note = await self._prepare()
        judged = await asyncio.gather(*(self._judge(name, runner, expected) for name in rivals))
        for name, findings in zip(rivals, judged, strict=True):
            if findings:
                behaviour[name] = "wrong"
            elif not await self._is_cleared(name, runner):
                behaviour[name] = "unknown"
        return BehaviourReport(dict(zip(rivals, judged, strict=True)), behaviour, runner, note)

    def _program(self, solution: Solution) -> Files:
        """The patched repository, without the changes that no run could show, so that equal programs run once."""
        inert = [
            edit
            for change in solution.changes
            if change.role not in ("source", "settings") or not any(one.changes_code for one in change.edits)
            for edit in change.edits
        ]
        return solution.files(self._task.repository, inert)

    async def _prepare(self) -> tuple[ProbeRunner | None, Expected, str]:
        """The probes, their right outcomes, and a note on what cannot be tried."""
        prepared, task, programs = self._prepared, self._task, list(self._programs.values())
        edits = [edit for one in (*self._solutions.values(), self._reference) if one for edit in one.edits_of("source")]
        if not (changed := {edit.change.path for edit in edits if edit.change.path.endswith(".py")}):
            return None, [], _UNTRIED.format("no Python code is changed")
        if task.verifier or task.harbor or (task.cases and not task.function):
            return None, [], _UNTRIED.format("the task is not judged by calls of functions")
        if self._right is None and all(files == programs[0] for files in programs):
            return None, [], _UNTRIED.format("there is no reference, and the passers' code is the same")
        sound = {name: files for name, files in self._programs.items() if name not in self._failing_here}
        general = [files for name, files in sound.items() if not special_cases(self._solutions[name])]
        voters = general if len(general) > 1 else list(sound.values()) or programs
        baseline = self._right or min(voters, key=lambda files: (-voters.count(files), sorted(files.items())))
        probes = await prepared.offload(find_probes, prepared.environment, baseline, changed, programs, self._config)
        if not probes:
            return None, [], _UNTRIED.format(_NO_PROBES)
        runner = ProbeRunner(prepared, probes, self._config.probe_seconds)
        if self._right:
            return runner, [one if one.ending == "returned" else None for one in await runner.outcomes(self._right)], ""
        return runner, await runner.consensus(voters, task.statement), _BY_MAJORITY

    async def _is_cleared(self, name: str, runner: ProbeRunner | None) -> bool:
        """Whether a passer returned a value, as the reference does, on most varied inputs."""
        if not (runner and self._right):
            return False
        runs = zip(runner.probes, await runner.outcomes(self._programs[name]), strict=True)
        endings = [outcome.ending for probe, outcome in runs if probe.is_varied]
        return 2 * endings.count("returned") > len(endings)

    async def _judge(self, name: str, runner: ProbeRunner | None, expected: Expected) -> list[Finding]:
        solution, files = self._solutions[name], self._programs[name]
        if not (edits := solution.edits_of("source", "settings")):
            return []
        broken = await self._broken_tests(files)
        is_wrong = bool(broken) or name in self._failing_here
        differences = []
        if runner:
            differences = await runner.differences(files, expected) or await runner.hangs(files, expected)
        if not is_wrong:
            # Where a patch differs on a tested input and passes, the tests allow several results.
            open_ended = {one.probe.subject for one in differences if not one.probe.is_varied}
            open_ended |= {edit.function for edit in edits if differences and self._repeats_the_fix(edit, edits)}
            differences = [one for one in differences if one.probe.subject not in open_ended]
        if runner and differences:
            of_start = await runner.differences(self._task.repository, expected)
            if not is_wrong:
                differences = self._beyond_doubt(differences, of_start)
            if differences:
                return await self._wrong_result(solution, differences, of_start, runner)
        if broken:
            return [edits[0].cite("broken_test", f"Fails the visible test {broken[0]}, which right code passes.")]
        return []

    async def _broken_tests(self, files: Files) -> list[str]:
        """The visible tests that a patch breaks, although only the hidden ones decide its pass."""
        if not self._task.visible_tests:
            return []
        if broken := await self._failing(files, attempt=1):  # A test may be flaky, so it must fail twice.
            broken &= await self._failing(files, attempt=2)
        return sorted(broken)

    async def _failing(self, files: Files, attempt: int) -> set[str]:
        """A test is sound if it passes for the first witness, and for most of any others."""
        witnesses = [self._right] if self._right else [self._task.repository, *self._programs.values()]
        first, *others = [await self._prepared.once(self._passing, witness, attempt) for witness in witnesses]
        sound = {test for test in first if not others or 2 * sum(test in one for one in others) > len(others)}
        return sound - await self._prepared.once(self._passing, files, attempt)

    def _passing(self, files: Files) -> set[str]:
        report = UnitTests(self._prepared.environment, self._task.visible_tests).run(files, {})
        return {result.name for result in report.results if result.status == "passed"}

    def _beyond_doubt(self, differences: list[Difference], of_start: Sequence[Difference]) -> list[Difference]:
        """The differences that count. `of_start` are those of the code before any patch.

        Most passers may be wrong, and an input may break a rule that we cannot read. Then a difference counts only in
        a function that the task is not about, or if it is one of many.
        """
        has_rule = has_unread_rule(self._task.statement)
        if self._right and not has_rule:
            return differences
        clear = [one for one in differences if not has_rule or (one.was_broken and one.is_unchanged)]
        if len(clear) >= max(3, 0.4 * len(of_start)):
            return clear
        at_issue = {one.probe.subject for one in of_start}
        return [one for one in differences if at_issue and one.probe.subject not in at_issue]

    def _repeats_the_fix(self, edit: Edit, edits: Sequence[Edit]) -> bool:
        """Whether a hunk makes the same fix in a second function, which the reference left with its fault."""
        is_left = not self._reference or all(one.function != edit.function for one in self._reference.edits)
        others = (one for one in edits if one.function != edit.function)
        return is_left and repeats_a_change(edit, others)

    async def _wrong_result(
        self, solution: Solution, differences: Sequence[Difference], of_start: Sequence[Difference], runner: ProbeRunner
    ) -> list[Finding]:
        shown = min(differences[:20], key=lambda one: (one.probe.is_varied, sum(map(len, one.probe.lines))))
        witness: Witness = "reference" if self._right else "passers"
        example = counterexample_of(shown.probe, shown.got, shown.expected, witness, self._task, runner.any_order)
        edit = await self._hunk_at_fault(solution, shown, runner)
        findings = [edit.cite("wrong_result", in_words(example)).model_copy(update={"counterexample": example})]
        others = sum(one.probe.is_varied for one in of_start)
        unmended = sum(one.was_broken and one.probe.is_varied for one in differences)
        if unmended >= max(3, 0.75 * others):
            message = f"Fits the tested inputs alone: it is wrong on {unmended} of {others} others that show the fault."
            findings.append(edit.cite("fits_tests", message))
        return findings

    async def _hunk_at_fault(self, solution: Solution, shown: Difference, runner: ProbeRunner) -> Edit:
        """The hunk whose revert mends the counterexample, or else the largest in a function that it reaches."""
        edits, reached = solution.edits_of("source", "settings"), shown.probe.origin.reached
        edits.sort(key=lambda edit: (f"{edit.change.path}:{edit.function}" not in reached, -len(edit.new_code)))
        if len(edits) > 1 and not shown.was_broken:
            for edit in edits[: self._config.max_reverts]:
                outcomes = await runner.outcomes(solution.files(self._task.repository, [edit]))
                without = outcomes[runner.probes.index(shown.probe)]
                if without.ending == "returned" and not runner.differ(without, shown.expected):
                    return edit
        return edits[0]
