"""Grades rollout files for `rankwise grade`: the job that re-grades stored groups, in a temporary folder."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rankwise.records import Case, Graded
from trainer.config import RunConfig
from trainer.files.configs import CONFIG_NAME
from trainer.records.events import Ended, Regraded
from trainer.run.jobs import CASES_NAME
from workers.launch import TrainerProcess, leasing_now


def grade_cases(
    cases: Sequence[Case], config: RunConfig, secrets: Mapping[str, str], on_graded: Callable[[], None]
) -> tuple[list[Graded], str]:
    """The groups that were graded or fell back, and why it stopped short, or ""."""
    with tempfile.TemporaryDirectory(prefix="rankwise-grade-") as name:
        folder = Path(name)
        (folder / CONFIG_NAME).write_text(config.to_toml(), "utf-8")
        with (folder / CASES_NAME).open("wb") as lines:
            for number, case in enumerate(cases):
                lines.write(case.model_copy(update={"id": number}).model_dump_json().encode() + b"\n")

        graded: dict[int, Graded] = {}
        cause = ""
        with (
            leasing_now(config, "regrade") as lease,
            TrainerProcess(folder / CONFIG_NAME, folder, 1, lease, job="regrade", secrets=secrets) as trainer,
        ):
            for body in trainer.follow():
                if isinstance(body, Regraded):
                    graded[body.case] = Graded(group=cases[body.case].group, verdict=body.verdict, credit=body.credit)
                    on_graded()
                elif isinstance(body, Ended) and body.status == "failed":
                    cause = body.traceback + body.cause
            if not cause and len(graded) < len(cases):
                cause = trainer.explain_death()
    return [graded[number] for number in sorted(graded)], cause
