"""Writes into a run's folder all that its trainer reads, so that the trainer needs no database."""

import os
from pathlib import Path

from dashboard.graders import catalog as graders
from dashboard.rollouts.cases import case_line
from dashboard.runs.models import Run
from dashboard.tasksets import rubrics
from dashboard.tasksets.catalog import tasks_of
from rankwise.errors import InputError
from trainer.config import DEMO_TASKS, TasksConfig
from trainer.credit import method_named
from trainer.files.configs import CONFIG_NAME
from trainer.run.jobs import CASES_NAME
from trainer.run.vllm_addresses import vllm_environment
from trainer.tasks import dump_tasks
from trainer.tasks.sources import RUBRICS, rubrics_file

TASKS_NAME = "tasks"


def write_inputs(run: Run, folder: Path) -> dict[str, str]:
    """Returns the secrets, which go into the trainer's environment and into no file."""
    config = graders.resolved(run.run_config)
    for name in (config.model.name, "" if config.grader.endpoint else config.grader.model):
        # It was taken for a name on the hub, which anyone may use, and the trainer would take it for this folder.
        if name and not os.path.isabs(name) and os.path.isdir(name):  # noqa: PTH112, PTH117  These never raise.
            raise InputError(f"{name} is a folder where the worker runs. Give a folder by its full path.")
    (folder / TASKS_NAME).mkdir(parents=True, exist_ok=True)
    (folder / CONFIG_NAME).write_text(config.to_toml(with_defaults=True), "utf-8")
    if run.job in ("train", "evaluate"):
        _write_tasks(config.tasks, folder / TASKS_NAME)
    else:
        _write_cases(run, folder / CASES_NAME)
    grades = run.is_survey or (run.job == "train" and method_named(config.credit.mode).needs_verdict)
    samples = run.job in ("train", "evaluate")
    address = graders.address_of(config.grader) if grades else None
    server = graders.endpoint_named(config.vllm.endpoint) if samples and config.vllm.endpoint else None
    return (address.environment if address else {}) | vllm_environment([server] if server else [])


def _write_tasks(config: TasksConfig, folder: Path) -> None:
    for name in {*config.train, *config.held_out}:
        rubrics_file(folder, name).write_bytes(RUBRICS.dump_json(rubrics.of_set(name)))
        if name != DEMO_TASKS:
            (folder / f"{name}.jsonl").write_text(dump_tasks(tasks_of(name)), "utf-8")


def _write_cases(job: Run, file: Path) -> None:
    with file.open("wb") as lines:
        for case in (
            job.cases.select_related("group")
            .prefetch_related("group__rollouts", "group__rankings")
            .iterator(chunk_size=50)
        ):
            lines.write(case_line(case.group, case.verdict_json or case.group.verdict_json))
