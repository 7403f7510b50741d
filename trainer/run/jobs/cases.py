"""The groups that a job works on, and the environments in which they can be run again."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rankwise.errors import NotRunnableError
from rankwise.records import Case
from trainer.config import RunConfig
from trainer.cpus import Offload
from trainer.environments.sandbox import open_sandbox
from trainer.grading.evidence import SandboxEvidence
from trainer.run.jobs import CASES_NAME
from trainer.verification.checking import Checker
from trainer.verification.prepared import PreparedTask


@dataclass(frozen=True)
class StoredCases:
    cases: list[Case]
    checker: Checker | None  # Only where a case has its task.
    offload: Offload

    @classmethod
    def open(cls, config: RunConfig, folder: Path) -> Self:
        with (folder / CASES_NAME).open("rb") as lines:
            cases = [Case.model_validate_json(line) for line in lines]
        sandbox = open_sandbox(config.sandbox, private=[folder]) if any(case.task for case in cases) else None
        return cls(cases, Checker(sandbox, config.seed) if sandbox else None, Offload(config.deterministic))

    async def evidence(self, case: Case) -> SandboxEvidence | None:
        """None where the task is unknown, or cannot run on this machine."""
        if case.task and self.checker:
            with suppress(NotRunnableError):
                return SandboxEvidence(await PreparedTask.open(case.task, self.checker, self.offload))
        return None
