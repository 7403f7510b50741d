"""The evidence that needs a sandbox: what running a group's patches shows."""

import asyncio
from dataclasses import dataclass

from rankwise.grading.facts import Facts
from rankwise.grading.static.findings import Lineup
from rankwise.records import Files, Finding, Group, Task
from rankwise.settings import GraderConfig
from trainer.grading.behaviour.findings import Observed, Observer
from trainer.grading.necessity import needless_changes
from trainer.verification.prepared import PreparedTask


@dataclass(frozen=True)
class SandboxEvidence:
    prepared: PreparedTask

    @property
    def task(self) -> Task:
        return self.prepared.task

    async def examine(self, group: Group, config: GraderConfig) -> tuple[Lineup, Facts]:
        lineup = await self.prepared.offload(Lineup, group, self.task, self.prepared.environment.solved)
        observed = await Observer(lineup.passers, lineup.reference, self.prepared, config).observe()
        found = await asyncio.gather(*(self._findings(name, lineup, observed, config) for name in lineup.passers))
        return lineup, Facts(dict(zip(lineup.passers, found, strict=True)), observed.note)

    async def run(self, files: Files, command: str, seconds: float) -> str:
        async with self.prepared.session(files) as session:
            return (await session.exec(command, seconds)).shown

    async def test(self, files: Files) -> str:
        return (await self.prepared.hidden_tests(files)).output

    async def _findings(self, name: str, lineup: Lineup, observed: Observed, config: GraderConfig) -> list[Finding]:
        """A hunk that has a finding already is not reverted."""
        static = await self.prepared.offload(lineup.findings, name, observed.behaviour)
        findings, solution = [*observed.findings.get(name, ()), *static], lineup.passers[name]
        suspects = [edit for edit in solution.edits if not lineup.is_shared(edit) and not edit.is_cited_by(findings)]
        return findings + await needless_changes(
            solution, suspects, lineup.reference, self.prepared, observed.bench, config.max_reverts
        )
