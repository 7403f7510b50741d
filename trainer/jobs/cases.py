"""The groups that a job works on, and the environments in which they can be run again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from trainer.agent.environment import Environment
from trainer.agent.offload import Offload
from trainer.config import RunConfig
from trainer.jobs import CASES_NAME
from trainer.records import Case
from trainer.sandbox import Sandbox, open_sandbox


@dataclass(frozen=True)
class Caseload:
    cases: list[Case]
    sandbox: Sandbox | None  # Only where a case has its task.
    offload: Offload

    @classmethod
    def open(cls, config: RunConfig, folder: Path) -> Self:
        with (folder / CASES_NAME).open("rb") as lines:
            cases = [Case.model_validate_json(line) for line in lines]
        sandbox = open_sandbox(config.sandbox, private=[folder]) if any(case.task for case in cases) else None
        return cls(cases, sandbox, Offload(config.deterministic))

    def environment(self, case: Case) -> Environment | None:
        return Environment(case.task, self.sandbox, self.offload) if case.task and self.sandbox else None
